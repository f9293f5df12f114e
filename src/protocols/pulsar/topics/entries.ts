// A log as Pulsar's tools see it: a Pulsar batch is one entry, and so is each message of another protocol.
import { browseAmong, type Offsets } from '../../../delivery/reading/browse.ts';
import type { Message } from '../../../message/message.ts';
import { inspectAt } from '../../../storage/log/log-search.ts';
import type { Log } from '../../../storage/log/log.ts';
import { PULSAR_FORMAT } from '../format/format.ts';

/** Visits each entry that has any of the offsets, from `from` up to the last synced message, until `visit` returns false. */
export function browseEntries(
  log: Log,
  offsets: Offsets,
  from: number,
  visit: (message: Message, start: number, end: number) => boolean,
): Promise<void> {
  let passed = from;
  const later = { next: (offset: number) => offsets.next(Math.max(offset, passed)) };
  return browseAmong(log, later, from, log.durableEnd, (message, offset) => {
    const isOwn = message.format === PULSAR_FORMAT;
    const start = isOwn ? offset - message.index : offset;
    return visit(message, start, (passed = start + (isOwn ? message.span : 1)));
  });
}

/** The id of the entry that has this offset. An offset that the log does not keep is its own entry. */
export async function startOfEntry(log: Log, offset: number): Promise<number> {
  const start = await inspectAt(log, offset, (reader) =>
    reader.bytes[reader.start] === PULSAR_FORMAT.id ? reader.firstOfRecord(offset) : offset,
  );
  return start ?? offset;
}
