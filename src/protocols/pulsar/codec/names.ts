import { unescape } from 'node:querystring';

/** Pulsar encodes a name as a form does, with `+` for a space. A `%` that begins no escape stays. */
export function decodeName(encoded: string): string {
  return unescape(encoded.replaceAll('+', ' '));
}

/** Of a producer, a consumer or a subscription, in characters. */
export const LONGEST_NAME = 1024;
