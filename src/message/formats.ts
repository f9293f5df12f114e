// The registry of stored formats. The first byte of a stored message is its format's id.
import type { BatchFormats } from '../storage/context.ts';
import {
  MESSAGE_HEADER_SIZE,
  messageFlags,
  messageSet,
  messageSpan,
  messageTime,
  type Payload,
  putMessage,
  recordSize,
} from '../storage/log/records.ts';
import { ByteWriter } from '../support/bytes/byte-writer.ts';
import { MalformedError } from '../support/errors.ts';
import type { Format, Message } from './message.ts';

type ViewClass = new () => Message;

const loaders = new Map<number, () => Promise<ViewClass>>();
const viewClasses: (ViewClass | undefined)[] = [];

/** Codecs can be slow to load, so `load` need not be called until a message needs the format. */
export function registerFormat({ id }: Format, load: () => Promise<ViewClass>): void {
  loaders.set(id, load);
}

export async function loadFormat(id: number): Promise<void> {
  const load = loaders.get(id);
  if (load === undefined) throw new MalformedError(`a message has the unknown format ${id}`);
  viewClasses[id] ??= await load();
}

export async function loadFormats(): Promise<void> {
  await Promise.all(Array.from(loaders.keys(), loadFormat));
}

/** A reusable view for each format that its owner has met. */
export class MessageViews {
  readonly #views: (Message | undefined)[] = [];

  /** A door has loaded its own format, which the registry may not have yet. */
  constructor(view?: Message) {
    if (view !== undefined) this.#views[view.format.id] = view;
  }

  /** There is no view until the format has been loaded. */
  of(formatId: number): Message | undefined {
    return this.#views[formatId] ?? this.#create(formatId);
  }

  /** Points a view at a record as `writeRecord` wrote it. The record's format must have been loaded. */
  read(bytes: Buffer, at: number): Message {
    const start = at + MESSAGE_HEADER_SIZE;
    const message = this.of(bytes[start]);
    if (message === undefined) throw new MalformedError(`a message has the unknown format ${bytes[start]}`);
    message.pointStored(bytes, start, at + recordSize(bytes, at));
    message.flags = messageFlags(bytes, at);
    message.arrivedAt = messageTime(bytes, at);
    message.span = messageSpan(bytes, at);
    message.index = 0;
    return message;
  }

  clear(): void {
    const views = this.#views;
    for (let id = 1; id < views.length; id++) views[id]?.clear();
  }

  #create(formatId: number): Message | undefined {
    const View = viewClasses[formatId];
    return View && (this.#views[formatId] = new View());
  }
}

export const BATCH_FORMATS: BatchFormats = {
  load: loadFormats,
  thin(bytes, at, isKept) {
    const writer = new ByteWriter();
    writeRecord(writer, new MessageViews().read(bytes, at).thinned(isKept), messageSet(bytes, at));
    return writer.view();
  },
};

/** Writes a message as the record that a journal would hold, and returns the record's size. */
export function writeRecord(writer: ByteWriter, payload: Payload, set = 0): number {
  const size = MESSAGE_HEADER_SIZE + payload.storedSize;
  putMessage(writer.reserve(size), writer.length, size, set, payload);
  writer.length += size;
  return size;
}
