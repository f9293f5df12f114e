import type { Job } from './async/pacer.ts';

const SPACE = /[ \t\r\n]*/y;
const SCALAR = /-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?|true|false|null/y;
/** A string is taken in parts, since one match of millions of escapes would overflow the stack. */
const STRING_PART = /[ !#-[\]-\uffff]+|\\["\\/bfnrt]|\\u[\da-fA-F]{4}/y;
const CLOSERS: Partial<Record<string, string>> = { '[': ']', '{': '}' };
const STEPS_PER_VALUE = 4;

/** Says where a text stops being JSON. V8's own message may lack the place, or quote a password. */
export function* findingJsonFault(text: string): Job<string | undefined> {
  const closers: string[] = [];
  let at = 0;
  const skip = (pattern: RegExp): boolean => {
    pattern.lastIndex = at;
    const isThere = pattern.test(text);
    if (isThere) at = pattern.lastIndex;
    return isThere;
  };
  const take = (character: string | undefined): boolean => skip(SPACE) && text[at] === character && ++at > 0;
  const endString = (): boolean => {
    while (skip(STRING_PART));
    return text[at] === '"' && ++at > 0;
  };
  const fault = (): string => placeIn(text, at) + (at >= text.length ? ', where it ends too soon' : '');
  for (;;) {
    yield STEPS_PER_VALUE;
    if (closers.at(-1) === '}' && !(take('"') && endString() && take(':'))) return fault();
    skip(SPACE);
    const closer = CLOSERS[text[at]];
    if (closer !== undefined) {
      at++;
      if (!take(closer) && closers.push(closer)) continue;
    } else if (!(take('"') ? endString() : skip(SCALAR))) return fault();
    while (closers.length > 0 && take(closers.at(-1))) closers.pop();
    if (closers.length === 0) return skip(SPACE) && at === text.length ? undefined : fault();
    if (!take(',')) return fault();
  }
}

export function placeIn(text: string, position: number): string {
  const lineEnd = /\r\n?|\n/g;
  let [line, start] = [1, 0];
  while (lineEnd.test(text) && lineEnd.lastIndex <= position) [line, start] = [line + 1, lineEnd.lastIndex];
  return `at line ${line}, column ${position - start + 1}`;
}
