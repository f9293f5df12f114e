import { closest } from 'fastest-levenshtein';
import { UsageError } from './errors.ts';

/** The error for a name that is not one of those known, with the nearest that is. */
export function unknownName(what: string, name: string, known: readonly string[]): UsageError {
  return new UsageError(`unknown ${what} '${name}'; did you mean '${closest(name, known)}'?`);
}
