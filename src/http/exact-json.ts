// JSON whose 64-bit integers stay exact. Node 20's parser rounds a number before a reviver sees it.
import { randomUUID } from 'node:crypto';

const LONG_NUMBER = /\d{16}/;
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

/** Gives a `bigint` for an integer that fits 64 bits and not a double. Only a field table can hold the result. */
export function parseExactJson(text: string): unknown {
  const rounded: unknown = JSON.parse(text);
  if (!LONG_NUMBER.test(text)) return rounded;
  const marker = randomUUID();
  const marked = text.replace(STRING_OR_NUMBER, (token) => (isLong(token) ? `"${marker}${token}"` : token));
  return JSON.parse(marked, (_, value: unknown) =>
    typeof value === 'string' && value.startsWith(marker) ? BigInt(value.slice(marker.length)) : value,
  );
}

function isLong(token: string): boolean {
  if (!/^-?\d{16,19}$/.test(token) || Number.isSafeInteger(Number(token))) return false;
  return BigInt.asIntN(64, BigInt(token)) === BigInt(token);
}
