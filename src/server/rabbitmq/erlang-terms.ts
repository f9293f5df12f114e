// Reads as much of Erlang's syntax as configuration files use.
import { UsageError } from '../../support/errors.ts';
import { placeIn } from '../../support/json-fault.ts';
import type { TextFile } from './entry.ts';

/** Atoms, numbers, strings and binaries are all text. Lists, tuples and maps are all arrays. */
export type Term = string | readonly Term[];

const MOST_DEPTH = 32;
const SKIPPED = /(?:\s|%[^\r\n]*)*/y;
const TOKEN =
  /#?\{|[[\]},]|=>|(?:<<\s*)?"(?:[^"\\]|\\.)*"(?:(?:\/utf8)?\s*>>)?|'[^']*'|[\w@/+-]+(?:\.[\w@/+-]+)*|\./sy;
const CLOSERS: Partial<Record<string, string>> = { '[': ']', '{': '}', '#{': '}' };

/** Parses terms that follow each other, with or without a full stop after each. */
export function parseTerms({ path, text }: TextFile): Term[] {
  let [start, end] = [0, 0];
  const refuse = (): never => {
    throw new UsageError(`${path} is not in Erlang's syntax ${placeIn(text, start)}`);
  };
  const next = (): string | undefined => {
    SKIPPED.lastIndex = end;
    SKIPPED.test(text);
    TOKEN.lastIndex = start = SKIPPED.lastIndex;
    if (start === text.length) return undefined;
    const token = TOKEN.exec(text)?.[0] ?? refuse();
    end = TOKEN.lastIndex;
    return token;
  };
  const parse = (first: string | undefined, depth: number): Term => {
    if (first === undefined || /^[\]},.=]/.test(first) || depth > MOST_DEPTH) return refuse();
    const closer = CLOSERS[first];
    if (closer === undefined) return unquote(first);
    const items: Term[] = [];
    for (let token = next(); token !== closer;) {
      items.push(parse(token, depth + 1));
      token = next();
      if (token === ',' || token === '=>') token = next();
      else if (token !== closer) refuse();
    }
    return items;
  };
  const terms: Term[] = [];
  for (let token; (token = next()) !== undefined;) if (token !== '.') terms.push(parse(token, 0));
  return terms;
}

function unquote(token: string): string {
  // A shell would have taken the single quotes off '"text"'.
  const text = token.replace(/^'(.*)'$/s, '$1');
  return /"(.*)"/s.exec(text)?.[1].replaceAll(/\\(["\\])/g, '$1') ?? text;
}
