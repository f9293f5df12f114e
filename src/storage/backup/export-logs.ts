import { Pacer } from '../../support/async/pacer.ts';
import { ByteWriter } from '../../support/bytes/byte-writer.ts';
import type { Journal } from '../journal/journal.ts';
import type { LogStore } from '../log/log-store.ts';
import type { Log } from '../log/log.ts';
import { Rewrite } from '../rewrite/rewrite.ts';
import type { Selection } from '../rewrite/source.ts';
import { Manifest } from '../sealed/manifest.ts';
import type { SealedSegment } from '../sealed/sealed-segment.ts';
import type { SegmentStore } from '../sealed/segment-store.ts';

/**
 * Rewrites the live messages of some logs of a read-only store into new sealed segments, at the same offsets. Resolves
 * with the rest of those logs, for `importLogs`: their ends, cursors and notes, and the manifest of their segments. A
 * segment that is only in the archive stays there, under its owner's name.
 */
export async function exportLogs(
  store: LogStore,
  logs: readonly Log[],
  output: Pick<SegmentStore, 'create'>,
  segmentBytes: number,
): Promise<Buffer> {
  const journal = { ...store.journal, segments: output } as Journal;
  const limits = { mostBytes: segmentBytes, spareBytes: () => Infinity, isLive: () => false };
  const copies = new Set<SealedSegment>();
  for (let selections; (selections = logs.flatMap((log) => nextToCopy(log, copies))).length > 0;) {
    const copy = await new Rewrite(store, journal, selections, limits).run();
    if (copy !== undefined) copies.add(copy);
  }
  const [writer, manifest] = [new ByteWriter().varint(logs.length), new Manifest()];
  for (const log of logs) {
    log.writeTo(writer.varint(log.id));
    for (const { segment } of log.index.parts) manifest.segments.add(segment);
  }
  // The segments are older than every block of the journal that they go to.
  for (const segment of manifest.segments) segment.order = 0;
  await manifest.writeTo(writer, new Map(logs.map((log) => [log.id, log])), new Pacer(store.context.clock));
  return writer.view();
}

/** The log's first stretch of local messages that have not been copied. */
function nextToCopy(log: Log, copies: ReadonlySet<SealedSegment>): Selection[] {
  const { parts, runs, sealedEnd } = log.index;
  const next = parts.find(({ segment }) => segment.isLocal && !copies.has(segment));
  if (next === undefined) return runs.count === 0 ? [] : [{ log, from: sealedEnd, to: Infinity }];
  const archived = parts.find(({ first, segment }) => first > next.first && !segment.isLocal);
  return [{ log, from: next.first, to: archived?.first ?? Infinity }];
}
