import { type Job, runUnpaced } from './async/pacer.ts';
import { MalformedError } from './errors.ts';
import { JsonScanner } from './json-scanner.ts';

/** Twice the depth that a field table may have, so that any field table fits inside a document. */
const DEEPEST = 128;
const MOST_VALUES = 4_000_000;
const VALUES_PER_YIELD = 1000;

/**
 * Call this before parsing what a client sent. Parsed, a list of empty objects takes twenty times its size, and walking
 * a deeply nested value overflows the stack.
 */
export function checkJsonLimits(bytes: Uint8Array): void {
  runUnpaced(checkingJsonLimits(bytes));
}

export function* checkingJsonLimits(bytes: Uint8Array, mostValues = MOST_VALUES): Job {
  for (const scanner = new JsonScanner(bytes); scanner.advance();) {
    if (scanner.depth > DEEPEST) throw new MalformedError(`JSON is nested over ${DEEPEST} deep`);
    if (scanner.values > mostValues) throw new MalformedError(`JSON has over ${mostValues} values`);
    if (scanner.values % VALUES_PER_YIELD === 0) yield VALUES_PER_YIELD / 4;
  }
}
