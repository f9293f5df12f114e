// Checks on argument values, and on redeclarations. Their wording is RabbitMQ's, which some applications match on.
import { isUtf8 } from 'node:buffer';
import type { Field, FieldTable } from '../../message/field-table.ts';
import { compileSelector } from '../../message/selector/selector.ts';
import { describeError, preconditionFailed, RefusedError } from '../../support/errors.ts';

/** Returns what is wrong with a value, or undefined if the value is valid. */
export type ArgumentCheck = (value: Field, all: FieldTable, subject: string) => string | undefined;

export const anything: ArgumentCheck = () => undefined;

export const boolean: ArgumentCheck = (value) =>
  value.asBoolean() === undefined ? wrongType(value) : undefined;

export const text: ArgumentCheck = (value) => {
  if (value.asText() === undefined) return wrongType(value);
  return isUtf8(value.bytes) ? undefined : '"expected UTF-8"';
};

/** A string that can name something: not empty, and at most 255 bytes. */
export const shortName: ArgumentCheck = (value, all, subject) =>
  text(value, all, subject) ??
  (value.bytes.length === 0 || value.bytes.length > 255 ? '"expected 1 to 255 bytes"' : undefined);

export const selector: ArgumentCheck = (value, all, subject) => {
  try {
    return text(value, all, subject) ?? void compileSelector(value.toString());
  } catch (error) {
    return `"${describeError(error)}"`;
  }
};

export function oneOf(
  choices: readonly string[],
  fault = `"expected one of ${choices.join(', ')}"`,
): ArgumentCheck {
  return (value, all, subject) =>
    text(value, all, subject) ?? (choices.includes(value.toString()) ? undefined : fault);
}

export function integer(lowest = -Infinity, highest = Infinity, excess = 'value_too_large'): ArgumentCheck {
  return (value) => {
    const number = value.asInteger();
    if (number === undefined) return `"expected integer, got ${value.typeName}"`;
    if (number > highest) return `{${excess},${number}}`;
    if (number >= lowest) return undefined;
    return `{${number < 0 ? 'value_negative' : number === 0 ? 'value_zero' : 'value_too_small'},${number}}`;
  };
}

export function exchangeArgument(argument: string): ArgumentCheck {
  return (value, all, subject) => {
    if (value.asText() !== undefined)
      return value.bytes.length === 0 ? undefined : shortName(value, all, subject);
    throw preconditionFailed(
      `invalid type '${value.typeName}' for arg '${argument}' in ${subject}`,
      argument,
    );
  };
}

const AGE_UNITS_MS: Record<string, number> = {
  s: 1e3,
  m: 6e4,
  h: 36e5,
  D: 864e5,
  M: 30 * 864e5,
  Y: 365 * 864e5,
};

/** The milliseconds in an age such as `7D`. */
export function parseAge(age: string | undefined): number | undefined {
  const [, count, unit] = /^(\d+)([smhDMY])$/.exec(age ?? '') ?? [];
  return Number(count) > 0 ? Number(count) * AGE_UNITS_MS[unit] : undefined;
}

export function checkValue(name: string, check: ArgumentCheck, all: FieldTable, subject: string): void {
  const value = all.get(name);
  const fault = value === undefined ? undefined : check(value, all, subject);
  if (fault !== undefined) throw preconditionFailed(`invalid arg '${name}' for ${subject}: ${fault}`, name);
}

export function checkSameSetting(name: string, received: unknown, current: unknown, subject: string): void {
  if (received !== current)
    throw new InequivalentError(name, subject, `'${String(received)}'`, `'${String(current)}'`);
}

export function checkSameArgument(
  name: string,
  received: FieldTable,
  current: FieldTable,
  subject: string,
): void {
  const [one, other] = [received.get(name), current.get(name)];
  if (one?.identity === other?.identity) return;
  const show = (value: Field | undefined): string => {
    if (value === undefined) return 'none';
    return one && other
      ? `'${value.toString()}'`
      : `the value '${value.toString()}' of type '${value.typeName}'`;
  };
  throw new InequivalentError(name, subject, show(one), show(other));
}

/** A request for something that exists already, with other settings. */
export class InequivalentError extends RefusedError {
  constructor(name: string, subject: string, received: string, current: string) {
    super(
      'precondition-failed',
      `inequivalent arg '${name}' for ${subject}: received ${received} but current is ${current}`,
      name,
    );
  }
}

function wrongType(value: Field): string {
  return `{unacceptable_type,${value.typeName}}`;
}
