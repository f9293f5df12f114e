import { MalformedError } from '../../support/errors.ts';
import { integerScalar, type Scalar, textScalar } from './scalar.ts';

export const LONGEST_SELECTOR = 8192;
export const MOST_TOKENS = 500;

export type Token =
  /** An operator, a bracket or a keyword. */
  | { readonly kind: 'sign'; readonly text: string }
  | { readonly kind: 'literal'; readonly text: string; readonly value: Scalar }
  | { readonly kind: 'name'; readonly text: string; readonly section: string | undefined };

const KEYWORDS = new Set(['AND', 'OR', 'NOT', 'LIKE', 'IN', 'IS', 'NULL', 'ESCAPE', 'UTC']);

const TOKEN = new RegExp(
  [
    /(?<hex>0x(?:[\da-f]{2})*)/,
    /(?<number>\d+(?:\.\d+)?(?:e[+-]?\d+)?)/,
    /(?<string>'(?:[^']|'')*'|"(?:[^"]|"")*")/,
    /\[(?<delimited>(?:[^[\]]|\[\[|\]\])*)\]/,
    /(?:(?<section>[a-z][a-z_]*)\.)?(?<word>[a-z]\w*)/,
    /<>|!=|>=|<=|[=<>+\-*/%(),]/,
  ]
    .map(({ source }) => source)
    .join('|') + '|(?<stray>\\S)',
  'giu',
);

export function tokenize(selector: string): Token[] {
  if (selector.length > LONGEST_SELECTOR)
    throw new MalformedError(`it has over ${LONGEST_SELECTOR} characters`);
  const tokens = Array.from(selector.matchAll(TOKEN), (match) => tokenOf(match[0], match.groups!));
  if (tokens.length > MOST_TOKENS) throw new MalformedError(`it has over ${MOST_TOKENS} tokens`);
  return tokens;
}

function tokenOf(text: string, groups: Partial<Record<string, string>>): Token {
  const { hex, number, string, delimited, section, word, stray } = groups;
  const literal = (value: Scalar): Token => ({ kind: 'literal', text, value });
  if (stray !== undefined) throw new MalformedError(`unexpected ${stray}`);
  if (hex !== undefined) return literal(textScalar(Buffer.from(hex.slice(2), 'hex')));
  if (number !== undefined) return literal(/^\d+$/.test(text) ? integerScalar(BigInt(text)) : Number(text));
  if (string !== undefined) return literal(text.slice(1, -1).replaceAll(text[0] + text[0], text[0]));
  if (delimited !== undefined)
    return { kind: 'name', text: delimited.replaceAll(/([[\]])\1/g, '$1'), section };
  if (word === undefined) return { kind: 'sign', text };
  const upper = text.toUpperCase();
  if (upper === 'TRUE' || upper === 'FALSE') return literal(upper === 'TRUE');
  return KEYWORDS.has(upper) ? { kind: 'sign', text: upper } : { kind: 'name', text: word, section };
}
