// The syntax of rabbitmq.conf and of rabbitmq-env.conf.
import { UsageError } from '../../support/errors.ts';
import { type Entry, linesOf, type TextFile, type Variables } from './entry.ts';

const BLANK = /^\s*(#|$)/;
/** As in RabbitMQ, `#` begins a comment even within a word, and only single quotes are taken off. */
const CONF_LINE = /^\s*((?:[\w.-]|\\\.)+)\s*=\s*(?:'([^']*)'\s*(?:#|$)|([^#]*))/;
const ENV_LINE = /^\s*(?:export\s+)?(?:RABBITMQ_)?(\w+)=(?:'([^']*)'|"((?:[^"\\]|\\.)*)"|(\S*))\s*(?:#|$)/;

export function parseConf(file: TextFile, variables: Variables): Entry[] {
  return linesOf(file).flatMap((line, index) => {
    if (BLANK.test(line)) return [];
    const place = `${file.path}, line ${index + 1}`;
    const [, key, quoted, bare] = CONF_LINE.exec(line) ?? [];
    // The line is not quoted, since it may have a password.
    if (key === undefined) throw new UsageError(`${place} is not of the form key = value`);
    const source = `${key} (${place})`;
    const value = (quoted ?? bare.trim()).replaceAll(/\$\((\w+)\)/g, (_, name: string) => {
      const filled = variables[name];
      if (filled === undefined)
        throw new UsageError(`${source} needs the variable ${name}, which is not set`);
      return filled;
    });
    if (value === '' && key !== 'auth_oauth2.scope_prefix') throw new UsageError(`${source} has no value`);
    return { key, value, source };
  });
}

/** The file is a shell script, of which only plain assignments are understood. */
export function parseEnvConf(file: TextFile): Variables {
  const assignments = linesOf(file).flatMap((line, index) => {
    if (BLANK.test(line)) return [];
    const [, name, literal, quoted, bare] = ENV_LINE.exec(line) ?? [];
    if (name === undefined || /[$`]/.test(quoted ?? bare ?? ''))
      throw new UsageError(
        `${file.path}, line ${index + 1} is not of the form NAME=value, with nothing to expand`,
      );
    return [[`RABBITMQ_${name}`, literal ?? quoted?.replaceAll(/\\(.)/g, '$1') ?? bare] as const];
  });
  return Object.fromEntries(assignments);
}
