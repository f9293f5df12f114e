// Reads the headers that steer a request.
import type { Head } from '../codec/frame-reader.ts';
import { StompError } from './errors.ts';

export function requiredHeader({ command, headers }: Head, name: string): string {
  const value = headers.get(name);
  if (value !== undefined) return value;
  const summary = name === 'destination' || name === 'transaction' ? `Missing ${name}` : 'Missing header';
  throw new StompError(summary, `${command} must include the header '${name}'`);
}

export function booleanHeader({ headers }: Head, name: string): boolean | undefined {
  const value = headers.get(name)?.toLowerCase();
  if (value === undefined) return undefined;
  if (value === 'true' || value === 'false') return value === 'true';
  throw invalidHeader(name, 'must be true or false');
}

export function invalidHeader(name: string, fault: string): StompError {
  return new StompError('Invalid header', `the header '${name}' ${fault}`);
}
