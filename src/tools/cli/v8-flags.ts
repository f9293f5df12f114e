// V8 flags for a process that runs only a broker. An embedded broker leaves its host's flags alone.
import { getHeapStatistics, setFlagsFromString } from 'node:v8';
import { collectAndReleasePages } from '../../support/collect-garbage.ts';

const WHILE_SERVING = [
  '--opt',
  '--semi-space-growth-factor=2',
  // A message passes through more small functions than V8 inlines by default, and the calls show in a profile.
  '--max-inlined-bytecode-size-cumulative=2000',
];

/** Code that runs once gains nothing from the optimiser or a larger nursery, whose memory would stay resident. */
const WHILE_LOADING = ['--no-opt', '--semi-space-growth-factor=1'];

/** Compacting a larger heap would hold up clients for longer than its gaps are worth. */
const LARGEST_COMPACTED_BYTES = 48 << 20;

/** Runs `load` with the flags for loading, gives back the memory that only loading needed, and then sets the flags for serving. */
export async function loadUnoptimised<Loaded>(load: () => Promise<Loaded>): Promise<Loaded> {
  WHILE_LOADING.forEach(setFlagsFromString);
  return load().finally(() => {
    if (getHeapStatistics().used_heap_size < LARGEST_COMPACTED_BYTES) compactHeap();
    WHILE_SERVING.forEach(setFlagsFromString);
  });
}

/** Loading leaves garbage on every page of the heap, so an ordinary collection would free no page. */
function compactHeap(): void {
  setFlagsFromString('--compact-on-every-full-gc');
  collectAndReleasePages();
  setFlagsFromString('--no-compact-on-every-full-gc');
}

/** A heap may grow by a fifth between full collections, or by this much if that is more. */
const SMALLEST_GROWTH_BYTES = 32 << 20;
const SMALLEST_GROWTH_PERCENT = 20;
const REVIEW_GROWTH_MS = 1000;

/** By default a heap may grow to four times what is live before it is collected. */
export function keepHeapTight(): void {
  const review = (): void => {
    const percent = Math.ceil((100 * SMALLEST_GROWTH_BYTES) / getHeapStatistics().used_heap_size);
    setFlagsFromString(`--heap-growing-percent=${Math.max(percent, SMALLEST_GROWTH_PERCENT)}`);
  };
  review();
  setInterval(review, REVIEW_GROWTH_MS).unref();
}
