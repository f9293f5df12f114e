// The requests of an open connection that are answered with a code and, after the code, with fields of their own.
import { streamArgumentsOf, streamDefinition } from '../../../broker/arguments/stream-arguments.ts';
import { checkName, RESERVED_PREFIX } from '../../../broker/limits.ts';
import { addSuperStream, deleteSuperStream, noSuperStream } from '../../../broker/super-streams.ts';
import type { Partition } from '../../../broker/topics/partitions.ts';
import { MalformedError, preconditionFailed } from '../../../support/errors.ts';
import {
  Code,
  type FrameReader,
  type FrameWriter,
  Key,
  type OffsetSpecification,
  OffsetType,
} from '../codec/frames.ts';
import { checkReference, type Client } from './client.ts';
import type { Consuming } from './consuming.ts';
import { StreamError } from './errors.ts';
import type { Publishing } from './publishing.ts';

export interface Parts {
  readonly client: Client;
  readonly publishing: Publishing;
  readonly consuming: Consuming;
}

interface Answer {
  readonly write?: (frame: FrameWriter) => unknown;
  /** Runs once the answer has been written. */
  readonly afterwards?: () => void;
}

export interface Request {
  /** Reads all its fields before it first waits, since the input is reused. */
  run(parts: Parts, fields: FrameReader): Promise<Answer | void> | Answer | void;
  /** Clients read these fields whatever the code. */
  readonly writeRefused?: (frame: FrameWriter) => unknown;
  /** The answer must not overtake confirms. */
  readonly isOrdered?: boolean;
}

const emptyList = (frame: FrameWriter): unknown => frame.u32(0);
const zero = (frame: FrameWriter): unknown => frame.bigint(0);

export const REQUESTS: Partial<Record<keyof typeof Key, Request>> = {
  declarePublisher: {
    run: ({ publishing }, fields) => publishing.declare(fields.u8(), fields.string(), fields.string()),
    isOrdered: true,
  },
  deletePublisher: { run: ({ publishing }, fields) => publishing.delete(fields.u8()), isOrdered: true },

  queryPublisherSequence: {
    async run({ client }, fields) {
      const [reference, { name }] = [fields.string(), client.stream(fields.string())];
      const { broker, session } = client;
      if (reference === '') return { write: zero };
      checkReference(reference);
      const sequence = await broker.tracking.ask(session.vhost.name, name, 'lastSequence', reference);
      return { write: (frame) => frame.bigint(sequence < 0 ? 0 : sequence) };
    },
    writeRefused: zero,
  },

  subscribe: {
    async run({ consuming }, fields) {
      const [id, stream, from] = [fields.u8(), fields.string(), offsetIn(fields)];
      const subscriber = await consuming.subscribe({
        id,
        stream,
        from,
        credit: fields.u16(),
        properties: fields.properties(),
      });
      return { afterwards: () => subscriber.begin() };
    },
  },
  unsubscribe: { run: ({ consuming }, fields) => consuming.unsubscribe(fields.u8()) },

  queryOffset: {
    async run({ client }, fields) {
      const [reference, { name }] = [fields.string(), client.stream(fields.string(), 'read')];
      const offset = await client.broker.tracking.ask(
        client.session.vhost.name,
        name,
        'storedOffset',
        reference,
      );
      if (offset === undefined) throw new StreamError(Code.noOffset, `'${reference}' has stored no offset`);
      return { write: (frame) => frame.bigint(offset) };
    },
    writeRefused: zero,
  },

  resolveOffsetSpec: {
    async run({ client }, fields) {
      const [stream, from] = [fields.string(), offsetIn(fields)];
      const { name } = client.stream(stream, 'read');
      const offset = await client.broker.tracking.ask(client.session.vhost.name, name, 'locate', from);
      return { write: (frame) => frame.u16(OffsetType.offset).bigint(offset) };
    },
    writeRefused: (frame) => frame.u16(OffsetType.offset).bigint(0),
  },

  streamStats: {
    async run({ client }, fields) {
      const { name } = client.stream(fields.string());
      const { first, last } = await client.broker.tracking.ask(client.session.vhost.name, name, 'range');
      // A reader can begin at any message, so every offset is the id of a chunk.
      const stats = {
        first_chunk_id: first,
        last_chunk_id: last,
        committed_chunk_id: last,
        committed_offset: last,
      };
      return {
        write: (frame) =>
          frame.list(Object.entries(stats), ([key, value]) => frame.string(key).bigint(value)),
      };
    },
    writeRefused: emptyList,
  },

  create: {
    async run({ client: { session } }, fields) {
      const [name, all] = [newNameIn(fields), streamArgumentsOf(fields.properties())];
      const isNew = session.vhost.queues.get(name) === undefined;
      await session.vhost.syncedFor(await session.declareQueue(streamDefinition(name, all)));
      if (!isNew) throw new StreamError(Code.streamAlreadyExists, `the stream '${name}' exists`);
    },
  },

  delete: {
    async run({ client }, fields) {
      await client.session.deleteQueue(client.stream(fields.string(), 'configure').name, false, false);
      await client.session.vhost.synced();
    },
  },

  createSuperStream: {
    async run({ client: { session } }, fields) {
      const [name, streams, keys] = [newNameIn(fields), fields.strings(), fields.strings()];
      if (streams.length !== keys.length)
        throw preconditionFailed('each partition must have one binding key');
      const partitions = streams.map((stream, index) => ({ stream, key: keys[index] }));
      await addSuperStream(session, { name, partitions, arguments: streamArgumentsOf(fields.properties()) });
      await session.vhost.synced();
    },
  },

  deleteSuperStream: {
    async run({ client: { session } }, fields) {
      await deleteSuperStream(session, fields.string());
      await session.vhost.synced();
    },
  },

  partitions: {
    run: ({ client }, fields) => listing(partitionsOf(client, fields.string())),
    writeRefused: emptyList,
  },

  route: {
    run({ client }, fields) {
      const key = fields.string();
      return listing(partitionsOf(client, fields.string()).filter(({ keys }) => keys.includes(key)));
    },
    writeRefused: emptyList,
  },

  exchangeCommandVersions: {
    run({ client }, fields) {
      const known = fields.list(() => ({ key: fields.u16(), lowest: fields.u16(), highest: fields.u16() }));
      if (known.some(({ key, highest }) => key === Key.deliver && highest >= 2)) client.deliverVersion = 2;
      return {
        write: (frame) =>
          frame.list(
            Object.values(Key).filter((key) => !SENT_BY_BROKER.includes(key)),
            (key) => frame.u16(key).u16(1).u16(highestVersionOf(key)),
          ),
      };
    },
  },
};

const SENT_BY_BROKER: readonly number[] = [
  Key.publishConfirm,
  Key.publishError,
  Key.deliver,
  Key.metadataUpdate,
];

export const highestVersionOf = (key: number): number => (key === Key.publish ? 2 : 1);

/** This command has no answer, so a refusal is only logged. */
export async function storeOffset(client: Client, fields: FrameReader): Promise<void> {
  const [reference, stream, offset] = [fields.string(), fields.string(), fields.bigint()];
  try {
    const { name } = client.stream(stream, 'read');
    checkReference(reference);
    await client.broker.tracking.ask(client.session.vhost.name, name, 'storeOffset', reference, offset);
  } catch (error) {
    client.refusalCode('storeOffset', error);
  }
}

function offsetIn(fields: FrameReader): OffsetSpecification {
  const from = fields.offsetSpecification();
  if (from === undefined) throw new MalformedError('a request has no offset');
  return from;
}

function newNameIn(fields: FrameReader): string {
  const name = fields.string();
  checkName('stream', name);
  if (name.startsWith(RESERVED_PREFIX))
    throw preconditionFailed(`a name may not begin with '${RESERVED_PREFIX}'`);
  return name;
}

/** Takes any right to the super stream's name, or to one of its streams. */
function partitionsOf({ session: { vhost, rights } }: Client, name: string): Partition[] {
  const partitions = vhost.topics.partitionsNamed(name);
  const mayUse = ({ stream }: Partition): boolean =>
    rights.allows('read', 'queue', stream) || rights.allows('write', 'queue', stream);
  if (!partitions?.some(mayUse)) rights.check(undefined, 'exchange', name);
  if (partitions === undefined) throw noSuperStream(name, vhost.name);
  return partitions;
}

function listing(partitions: readonly Partition[]): Answer {
  return { write: (frame) => frame.strings(partitions.map(({ stream }) => stream)) };
}
