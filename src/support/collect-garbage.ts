import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';

type Collector = (options?: { type: 'major'; flavor: 'last-resort' }) => unknown;

let collect: Collector | undefined;

/** A full collection on this thread. V8 collects only as more is allocated, so an idle thread keeps its garbage. */
export function collectGarbage(): void {
  (collect ??= findCollector())();
}

/** Takes longer than `collectGarbage`. Node 24 keeps the freed pages resident after any other collection. */
export function collectAndReleasePages(): void {
  // Node 20 takes any options to mean a minor collection.
  collectGarbage();
  collect!({ type: 'major', flavor: 'last-resort' });
}

/** V8 gives `gc` to the contexts that are made while its flag is set. An embedded broker's host keeps its own flags. */
function findCollector(): Collector {
  if (globalThis.gc !== undefined) return globalThis.gc as Collector;
  // The flag belongs to the process, so another thread may clear it at the wrong moment.
  let found: Collector | undefined;
  while (found === undefined) {
    setFlagsFromString('--expose-gc');
    found = runInNewContext('globalThis.gc') as typeof found;
  }
  setFlagsFromString('--no-expose-gc');
  return found;
}
