import { MalformedError } from '../../support/errors.ts';
import type { BlockTable } from '../index/block-table.ts';
import type { Journal } from '../journal/journal.ts';
import { LogSet, type SetWriter, Tally } from './log-set.ts';
import type { Log } from './log.ts';
import {
  beginsBlock,
  endOfRecord,
  messageFlags,
  messageSet,
  messageSpan,
  messageTime,
  readSet,
  recordContents,
  recordSize,
  recordType,
  RecordType,
} from './records.ts';

interface ReplayedStore extends SetWriter {
  log(id: number): Log;
}

/**
 * Applies the chunks beyond the table's last block, and returns how many were replayed. From the block `acksEnd` on,
 * records that would take something away are passed over.
 */
export async function replay(
  store: ReplayedStore,
  journal: Journal,
  table: BlockTable,
  acksEnd = Infinity,
): Promise<number> {
  const tally = new Tally(() => {});
  let sets: LogSet[] = [];
  let block = table.end - 1;
  let replayed = 0;
  for await (const { bytes, to } of journal.scan(table.startOf(table.end))) {
    if (beginsBlock(bytes)) {
      block++;
      sets = [];
    }
    table.addChunk(block, bytes.length, to);
    if (recordType(bytes, 0) === RecordType.sideBlock) continue;
    replayed++;
    for (let at = 0; at < bytes.length; at = endOfRecord(bytes, at, bytes.length)) {
      const type = recordType(bytes, at);
      if (type === RecordType.message) {
        const set = sets[messageSet(bytes, at)];
        if (set === undefined) throw new MalformedError('a message names a set that its block lacks');
        const size = recordSize(bytes, at);
        tally.add(set, block, size, messageSpan(bytes, at), messageFlags(bytes, at), messageTime(bytes, at));
      } else if (type === RecordType.set) {
        const logs = readSet(bytes, at).map((id) => store.log(id));
        sets.push(new LogSet(store, logs));
      } else if (type !== RecordType.block)
        (block < acksEnd ? replayNamedRecord : replayAddition)(store, bytes, at);
    }
  }
  tally.flush();
  return replayed;
}

function replayNamedRecord(store: ReplayedStore, bytes: Buffer, at: number): void {
  const type = recordType(bytes, at);
  const reader = recordContents(bytes, at);
  const log = store.log(reader.varint());
  const name = reader.longBytes().toString();
  if (type === RecordType.changeCursor) log.cursor(name)?.replayChanges(reader);
  else if (type === RecordType.placeCursor) log.setCursor(name, reader.varint());
  else if (type === RecordType.dropCursor) log.unsetCursor(name);
  else if (type === RecordType.note)
    log.keepNote(name, reader.done ? undefined : reader.longBytes().toString());
  else throw new MalformedError(`a record has the unknown type ${type}`);
}

/** An empty note is a deletion. A name that begins with U+0001 belongs to compaction or a stored offset, which follow from acks. */
function replayAddition(store: ReplayedStore, bytes: Buffer, at: number): void {
  const type = recordType(bytes, at);
  const reader = recordContents(bytes, at);
  const log = store.log(reader.varint());
  const name = reader.longBytes().toString();
  const isAddition =
    type === RecordType.note
      ? !reader.done && reader.longBytes().length > 0
      : type === RecordType.placeCursor && log.cursor(name) === undefined;
  if (isAddition && !name.startsWith('\x01')) replayNamedRecord(store, bytes, at);
}
