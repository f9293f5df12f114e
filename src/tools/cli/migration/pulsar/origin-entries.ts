// Reads a topic at the origin, with readers that leave no trace there.
import type { PulsarConnection } from '../../../../protocols/pulsar/client/connection.ts';
import {
  compareIds,
  EARLIEST,
  EntryConsumer,
  type EntryId,
  type ReceivedEntry,
} from '../../../../protocols/pulsar/client/consumer.ts';

interface Reading {
  readonly topic: string;
  readonly after?: EntryId | undefined;
  readonly readsCompacted?: boolean;
}

/** Visits the entries that the origin has now, for as long as `visit` says true. */
export async function visitEntries(
  origin: PulsarConnection,
  { topic, after = EARLIEST, readsCompacted = false }: Reading,
  visit: (entry: ReceivedEntry) => boolean | Promise<boolean>,
): Promise<void> {
  const reader = await EntryConsumer.subscribe(origin, { topic, startId: after, readsCompacted });
  const { last, ackedUpTo } = await reader.bounds();
  // A Pulsar that has been set up anew uses its ids again, and its messages would pass for copied.
  if (!readsCompacted && last !== undefined && compareIds(last, after) < 0)
    throw new Error('it ends before its copy does: delete it on Keyway, and run this again');
  const isDone = (at: EntryId): boolean => compareIds(at, last ?? EARLIEST) >= 0;
  // A reader starts past the entries that retention has removed, though the compacted view may have them.
  if (readsCompacted || !isDone(ackedUpTo))
    for (let at = after; !isDone(at);) {
      const entry = await reader.receive();
      at = entry.id;
      if (compareIds(at, after) > 0 && !(await visit(entry))) break;
    }
  await reader.close();
}

const LATEST: EntryId = { ledger: Number.MAX_SAFE_INTEGER, entry: 0 };

/** The id of the first entry that retention has left. If it has left none, an id after all others. */
export async function firstRetained(origin: PulsarConnection, topic: string): Promise<EntryId> {
  let first = LATEST;
  await visitEntries(origin, { topic }, ({ id }) => ((first = id), false));
  return first;
}
