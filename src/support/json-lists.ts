import type { Job } from './async/pacer.ts';
import { COMMA, JsonScanner, OPEN_LIST } from './json-scanner.ts';

const RUN_BYTES = 64 << 10;
const BYTES_PER_STEP = 32;

/**
 * Parses JSON in UTF-8 whose bulk is in lists just below the top level, a run of items at a time. Throws where
 * `JSON.parse` would, but the error does not give the true position.
 */
export function* parseJsonLists(bytes: Uint8Array): Job<unknown> {
  const decoder = new TextDecoder('utf-8', { fatal: true, ignoreBOM: true });
  const scanner = new JsonScanner(bytes);
  let from = 0;
  const takeText = (to: number): string => decoder.decode(bytes.subarray(from, (from = to)));
  const lists: unknown[][] = [];
  /** The document with an index into `lists` in place of each list's items. */
  let outline = '';
  while (scanner.advance()) {
    if (scanner.depth !== 2 || bytes[scanner.at] !== OPEN_LIST) continue;
    const items: unknown[] = [];
    outline += takeText(scanner.at + 1) + (lists.push(items) - 1);
    for (let isOpen = true; isOpen && scanner.advance();) {
      const { at, depth } = scanner;
      isOpen = depth >= 2;
      if (isOpen && (depth > 2 || bytes[at] !== COMMA || at - from < RUN_BYTES)) continue;
      yield (at - from) / BYTES_PER_STEP;
      // A later run begins with a comma, which needs an item before it.
      const run = items.length === 0 ? parseItems(takeText(at)) : parseItems(`0${takeText(at)}`).slice(1);
      items.push(...run);
    }
  }
  const top = JSON.parse((outline + takeText(bytes.length)).replace(/^\uFEFF/, '')) as Record<
    string,
    unknown
  >;
  if (lists.length > 0)
    for (const [key, value] of Object.entries(top)) if (Array.isArray(value)) top[key] = lists[value[0]];
  return top;
}

const parseItems = (text: string): unknown[] => JSON.parse(`[${text}]`) as unknown[];
