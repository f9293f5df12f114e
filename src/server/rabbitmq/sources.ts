// Finds and reads RabbitMQ's files and variables, in the order in which each overrides the earlier ones.
import { lstatSync, readdirSync, readFileSync, statSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { describeError, UsageError } from '../../support/errors.ts';
import { parseConf, parseEnvConf } from './conf-file.ts';
import type { Entry, TextFile, Variables } from './entry.ts';
import { parseErlangArguments, parseErlangConfig, textsOf } from './erlang-config.ts';
import { parseTerms } from './erlang-terms.ts';

const LARGEST_FILE_BYTES = 1 << 20;
const PREFIX = 'RABBITMQ_';
/** What Kubernetes sets for a service whose name begins with `rabbitmq`. */
const OF_A_SERVICE = /_SERVICE_(HOST|PORT)|_PORT_\d+_(TCP|UDP|SCTP)/;

const KEY_OF_VARIABLE: Readonly<Record<string, string>> = {
  DEFAULT_USER: 'default_user',
  DEFAULT_PASS: 'default_pass',
  DEFAULT_VHOST: 'default_vhost',
};

export interface Sources {
  readonly entries: readonly Entry[];
  /** Undefined if nothing lists the plug-ins. Each entry's key is a plug-in's name. */
  readonly plugins: readonly Entry[] | undefined;
}

/** `given` is a rabbitmq.conf, or the directory that would hold it. */
export function readSources(given: string | undefined, environment: Variables): Sources {
  const variables = new RabbitmqVariables(environment);
  const isDirectory =
    given !== undefined &&
    reading(given, () => statSync(given, { throwIfNoEntry: false }))?.isDirectory() === true;
  const named = isDirectory ? environment.RABBITMQ_CONFIG_FILE : (given ?? environment.RABBITMQ_CONFIG_FILE);
  const home = isDirectory ? given : named && dirname(named);
  const usual = (...names: string[]): string | undefined =>
    home ? names.map((name) => join(home, name)).find(isPresent) : undefined;

  const envFile = variables.take('CONF_ENV_FILE')?.value ?? usual('rabbitmq-env.conf');
  if (envFile !== undefined) variables.addBelow(parseEnvConf(readText(envFile)));
  const main =
    (isDirectory || given === undefined ? variables.take('CONFIG_FILE')?.value : given) ??
    usual('rabbitmq.conf', 'rabbitmq.config');
  const paths = [
    main && ([main, `${main}.conf`, `${main}.config`].find(isPresent) ?? main),
    ...listConfFiles(variables.take('CONFIG_FILES')?.value ?? usual('conf.d')),
    variables.take('ADVANCED_CONFIG_FILE')?.value ?? usual('advanced.config'),
  ];
  const fromFiles = paths.flatMap((path) => (path ? readConfFile(readText(path), environment) : []));
  const pluginsFile = variables.take('ENABLED_PLUGINS_FILE')?.value ?? usual('enabled_plugins');
  const plugins = readPlugins(variables.take('ENABLED_PLUGINS'), pluginsFile);
  return { plugins, entries: [...fromFiles, ...entriesOf(variables)] };
}

class RabbitmqVariables {
  /** By name, without the prefix. */
  readonly left = new Map<string, string>();

  constructor(environment: Variables) {
    this.addBelow(environment);
  }

  addBelow(variables: Variables): void {
    for (const [name, value] of Object.entries(variables)) {
      const short = name.slice(PREFIX.length);
      if (name.startsWith(PREFIX) && value && !OF_A_SERVICE.test(name) && !this.left.has(short))
        this.left.set(short, value);
    }
  }

  take(name: string, key = PREFIX + name): Entry | undefined {
    const value = this.left.get(name);
    this.left.delete(name);
    return value === undefined ? undefined : { key, value, source: PREFIX + name };
  }
}

function entriesOf(variables: RabbitmqVariables): Entry[] {
  const entries: Entry[] = [];
  for (const name of ['SERVER_ADDITIONAL_ERL_ARGS', 'SERVER_START_ARGS']) {
    const given = variables.take(name);
    if (given !== undefined) entries.push(...parseErlangArguments(given.source, given.value));
  }
  for (const [name, key] of Object.entries(KEY_OF_VARIABLE)) {
    const [file, plain] = [variables.take(`${name}_FILE`, key), variables.take(name, key)];
    if (file !== undefined)
      entries.push({ ...file, value: readText(file.value).text.replace(/[\r\n]+$/, '') });
    if (plain !== undefined) entries.push(plain);
  }
  const [address, port] = [variables.take('NODE_IP_ADDRESS'), variables.take('NODE_PORT')];
  const listener = port ?? address;
  if (listener !== undefined) {
    const value = [address?.value, port?.value ?? '5672'].filter(Boolean).join(':');
    entries.push({ key: 'listeners.tcp.default', value, source: listener.source });
  }
  return [...entries, ...Array.from(variables.left.keys(), (name) => variables.take(name)!)];
}

/** `place` is a directory, or a directory followed by `/*.conf`. */
function listConfFiles(place: string | undefined): string[] {
  if (place === undefined) return [];
  const directory = place.replace(/\/\*\.conf$/, '');
  const names = reading(directory, () => readdirSync(directory)).filter((name) =>
    /^[^.].*\.conf$/.test(name),
  );
  return names.toSorted().map((name) => join(directory, name));
}

/** RabbitMQ before 3.7 had only Erlang's syntax, and some files keep that syntax under the new name. */
function readConfFile(file: TextFile, environment: Variables): Entry[] {
  const isErlang = file.path.endsWith('.config') || /^\s*[[%]/.test(file.text);
  return isErlang ? parseErlangConfig(file) : parseConf(file, environment);
}

function readPlugins(listed: Entry | undefined, path: string | undefined): Entry[] | undefined {
  const names = listed?.value.match(/[^\s,]+/g) ?? (path && textsOf(parseTerms(readText(path))));
  if (typeof names !== 'object') return undefined;
  return names.map((name) => ({
    key: name.toLowerCase(),
    value: '',
    source: `${name} (${listed?.source ?? path})`,
  }));
}

/** A file that is out of reach must stop the start, where `existsSync` would call the file absent. */
function isPresent(path: string): boolean {
  return reading(path, () => lstatSync(path, { throwIfNoEntry: false })) !== undefined;
}

function readText(path: string): TextFile {
  return reading(path, () => {
    if (statSync(path).size > LARGEST_FILE_BYTES) throw new Error(`it has over ${LARGEST_FILE_BYTES} bytes`);
    return { path, text: new TextDecoder('utf-8', { fatal: true }).decode(readFileSync(path)) };
  });
}

function reading<Result>(path: string, read: () => Result): Result {
  try {
    return read();
  } catch (error) {
    throw new UsageError(`cannot read ${path}: ${describeError(error)}`, { cause: error });
  }
}
