// A node's memory, under the names of RabbitMQ's breakdown that are nearest to what V8 measures.
import { getHeapSpaceStatistics } from 'node:v8';

function measure() {
  const { rss, heapTotal, heapUsed, external } = process.memoryUsage();
  const code = getHeapSpaceStatistics()
    .filter(({ space_name: name }) => name.startsWith('code_'))
    .reduce((sum, space) => sum + space.space_used_size, 0);
  const allocated = heapTotal + external;
  return {
    parts: {
      binary: external,
      code,
      other_proc: Math.max(0, heapUsed - code),
      allocated_unused: Math.max(0, heapTotal - heapUsed),
      other_system: Math.max(0, rss - allocated),
    },
    total: { rss, allocated, erlang: heapUsed + external },
  };
}

export function describeMemory() {
  const { parts, total } = measure();
  return { ...parts, strategy: 'rss', total };
}

/** In whole percent of resident memory. A part that has any memory is at least 1. */
export function describeShares(): Record<string, number> {
  const { parts, total } = measure();
  const shareOf = (bytes: number): number =>
    Math.max(Math.sign(bytes), Math.round((100 * bytes) / total.rss));
  return {
    total: 100,
    ...Object.fromEntries(Object.entries(parts).map(([name, bytes]) => [name, shareOf(bytes)])),
  };
}
