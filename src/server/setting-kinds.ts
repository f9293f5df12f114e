// What every group of settings is described with.
import { expandScope, isScope } from '../broker/access/scopes.ts';
import { UsageError } from '../support/errors.ts';

/** The grammar allows commas and spaces in a name, so scopes that are run together would pass for a single scope. */
const RUN_TOGETHER = /[,\s](tag|configure|write|read):|,$/;

export interface Setting<Value> {
  readonly placeholder: string;
  readonly help: string;
  /** Takes text as a user types it, or a value of the right type. Gives `undefined` for an invalid value. */
  parse(value: unknown): Value | undefined;
  readonly expected: string;
  readonly isSecret?: boolean;
}

export const text = (placeholder: string, help: string): Setting<string> => ({
  placeholder,
  help,
  expected: 'some text',
  parse: (value) => (typeof value === 'string' && value.trim() !== '' ? value.trim() : undefined),
});

export const password = (help: string): Setting<string> => ({
  ...text('password', `${help}, which is better given as a variable`),
  isSecret: true,
  parse: (value) => (typeof value === 'string' && value !== '' ? value : undefined),
});

/** `holder` says what the table's keys are, such as roles or groups. */
export const scopeTable = (holder: string): Setting<Record<string, string[]>> => ({
  placeholder: 'json',
  help: `for each ${holder}, the scopes that it stands for`,
  expected: `a table or a JSON object that gives each ${holder} its scopes, and a key with a dot or an = needs quotes`,
  // In TOML, any setting that follows the table becomes part of it, and may be a password.
  isSecret: true,
  parse: parseScopeTable,
});

/**
 * Throws for a scope that would grant nothing. `variable` is the only variable allowed besides `{vhost}`, if it is given.
 * The error does not quote the text, which may be the password of a misspelt setting that follows the table.
 */
export function checkScopes(
  setting: string,
  holder: string,
  scopes: readonly string[],
  variable?: string,
): void {
  if (scopes.some((scope) => RUN_TOGETHER.test(scope)))
    throw new UsageError(
      `in ${setting}, the scopes of '${holder}' are run together: write a list, such as ["tag:management", "read:*/*"]`,
    );
  const valueOf = (name: string): string | undefined => (name === (variable ?? name) ? name : undefined);
  const index = scopes.findIndex((scope) => !isScope(expandScope(scope, valueOf) ?? ''));
  if (index < 0) return;
  const variables = variable === undefined ? '' : ` with no variables but {${variable}} and {vhost}`;
  throw new UsageError(
    `in ${setting}, scope ${index + 1} of '${holder}' is neither tag:NAME nor configure|write|read:VHOST/NAME[/KEY]${variables}`,
  );
}

/** A list, or text with `separator` between the words. */
export function wordsOf(value: unknown, separator = /[\s,]+/): string[] | undefined {
  const words: unknown = typeof value === 'string' ? value.split(separator).filter(Boolean) : value;
  const isValid =
    Array.isArray(words) && words.every((word) => typeof word === 'string' && word.trim() !== '');
  return isValid && words.length > 0 ? (words as string[]).map((word) => word.trim()) : undefined;
}

function parseScopeTable(value: unknown): Record<string, string[]> | undefined {
  let table = value;
  try {
    if (typeof value === 'string') table = JSON.parse(value.trim());
  } catch {
    return undefined;
  }
  if (typeof table !== 'object' || table === null || Array.isArray(table)) return undefined;
  const entries = Object.entries(table).map(([holder, scopes]) => [holder, wordsOf(scopes, /\s+/)] as const);
  return entries.every(([, scopes]) => scopes)
    ? (Object.fromEntries(entries) as Record<string, string[]>)
    : undefined;
}
