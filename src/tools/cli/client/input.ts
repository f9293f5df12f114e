import { createInterface } from 'node:readline';
import { runUnpaced } from '../../../support/async/pacer.ts';
import { UsageError } from '../../../support/errors.ts';
import { findingJsonFault } from '../../../support/json-fault.ts';
import type { Item } from './api.ts';

/** The argument, or else the first line of standard input, which a terminal does not echo. */
export async function passwordFrom(argument: string | undefined): Promise<string> {
  const password = argument ?? (await readSecretLine());
  if (password) return password;
  throw new UsageError('the password is missing: give it as an argument or on standard input');
}

async function readSecretLine(): Promise<string | undefined> {
  const terminal = process.stdin.isTTY;
  const lines = createInterface({ input: process.stdin, terminal });
  if (terminal) process.stderr.write('Password: ');
  const { value } = await lines[Symbol.asyncIterator]().next();
  lines.close();
  if (terminal) process.stderr.write('\n');
  return value;
}

/** Any answer but yes counts as no, and so does the end of the input. */
export async function confirm(question: string): Promise<boolean> {
  const lines = createInterface({ input: process.stdin, terminal: false });
  process.stderr.write(`${question} [y/N] `);
  const { value = '' } = await lines[Symbol.asyncIterator]().next();
  lines.close();
  if (!process.stdin.isTTY) process.stderr.write('\n');
  return /^y(es)?$/i.test(value.trim());
}

export function wholeNumber(text: string, what: string, least = 0): number {
  if (/^-?\d{1,15}$/.test(text) && Number(text) >= least) return Number(text);
  throw new UsageError(
    `${what} must be a whole number${least > -Infinity ? ` from ${least}` : ''}, not '${text}'`,
  );
}

export function choiceArgument(text: string, what: string, choices: readonly string[]): string {
  if (choices.includes(text)) return text;
  throw new UsageError(
    `${what} must be ${choices.slice(0, -1).join(', ')} or ${choices.at(-1)}, not '${text}'`,
  );
}

export function jsonArgument(text: string, what: string): unknown {
  const fault = runUnpaced(findingJsonFault(text));
  if (fault === undefined) return JSON.parse(text);
  throw new UsageError(`${what} is not valid JSON ${fault}; in a shell, put it in single quotes`);
}

export function objectArgument(text: string, what: string): Item {
  const value = jsonArgument(text, what);
  if (typeof value === 'object' && value !== null && !Array.isArray(value)) return value as Item;
  throw new UsageError(`${what} must be a JSON object, as in '{"key": 1}'`);
}
