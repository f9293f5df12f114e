import { getHeapStatistics } from 'node:v8';

/**
 * How many bytes of lasting objects end the process. V8's own figure includes its young generation, of up to 192 MiB,
 * which is much of a heap that a flag has made small.
 */
export function heapLimitBytes(): number {
  const flags = `${process.env.NODE_OPTIONS} ${process.execArgv.join(' ')}`;
  const mebibytes = Number([...flags.matchAll(/--max[-_]old[-_]space[-_]size=(\d+)/g)].at(-1)?.[1]);
  return Math.min(getHeapStatistics().heap_size_limit, mebibytes * 2 ** 20 || Infinity);
}
