// Pulsar's deduplication keeps a snapshot of its sequence ids in a cursor, and reads the entries after that cursor.
import { highestSequenceOf, isChunk } from '../../../../protocols/pulsar/format/entry.ts';
import { pathOf } from './admin.ts';
import type { Brokers } from './ledger.ts';
import type { TopicCopy } from './topic-copy.ts';
import { idsIn } from './topic-state.ts';

const CURSOR = 'pulsar.dedup';
const PRODUCERS_PER_REQUEST = 500;

interface InternalStats {
  readonly cursors: Partial<
    Record<string, { readonly markDeletePosition: string; readonly properties?: Record<string, string> }>
  >;
}

/** Gives a whole copy the last sequence id of each producer, if the origin deduplicates the topic. */
export async function copySequenceIds({ origin, keyway }: Brokers, copy: TopicCopy): Promise<void> {
  const path = pathOf(copy.topic);
  const snapshot = (await origin.getExactly<InternalStats>(`${path}/internalStats`)).cursors[CURSOR];
  if (snapshot === undefined) return;
  const lastIds = new Map(Object.entries(snapshot.properties ?? {}).map(([name, id]) => [name, BigInt(id)]));
  const start = await copy.idAfter(idsIn(snapshot.markDeletePosition)[0]);
  for await (const { bytes, metadata } of copy.receiveFrom(start.entry)) {
    if (isChunk(metadata) && metadata.chunkIndex !== metadata.chunkCount! - 1) continue;
    const [id, last = -1n] = [highestSequenceOf(bytes), lastIds.get(metadata.producerName)];
    // Keyway remembers the producers that it was told of last.
    lastIds.delete(metadata.producerName);
    lastIds.set(metadata.producerName, id > last ? id : last);
  }
  const rows = Array.from(lastIds, ([producerName, id]) => ({ producerName, sequenceId: String(id) }));
  while (rows.length > 0)
    await keyway.call('POST', `${path}/lastSequenceIds`, rows.splice(0, PRODUCERS_PER_REQUEST));
}
