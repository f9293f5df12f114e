import { createHash, randomUUID } from 'node:crypto';
import Long from 'long';
import type { Right } from '../../../broker/access/permissions.ts';
import { isDuplicate } from '../../../broker/publishing/deduplication.ts';
import type { Session } from '../../../broker/session.ts';
import type { Intake } from '../../../broker/statistics.ts';
import { RateMeter } from '../../../broker/topics/meter.ts';
import { ACCESS_MODES, type ProducerRequest, type Producer } from '../../../broker/topics/producers.ts';
import type { Schema } from '../../../broker/topics/schemas.ts';
import type { Topic } from '../../../broker/topics/topic.ts';
import type { Send } from '../../../broker/transactions/operations.ts';
import { MessageViews, writeRecord } from '../../../message/formats.ts';
import { MAX_SPAN, type Payload } from '../../../storage/log/records.ts';
import { ByteWriter } from '../../../support/bytes/byte-writer.ts';
import { viewBytes } from '../../../support/bytes/bytes.ts';
import { MalformedError, RefusedError } from '../../../support/errors.ts';
import { LARGEST_UNCOMPRESSED, MOST_MESSAGES_PER_BYTE } from '../../shared/batches/decompress.ts';
import type { CommandBody } from '../codec/commands.ts';
import {
  addChecksum,
  hasChecksum,
  isChecksumRight,
  isChunk,
  LARGEST_METADATA,
  type Metadata,
  metadataSizeOf,
  readEntry,
} from '../format/entry.ts';
import { IncomingEntry, PREFIX_SIZE, PulsarMessage } from '../format/pulsar-message.ts';
import { checkNames, type Client, UNASKED } from './client.ts';
import { errorFieldsOf, PulsarError, ServerError, unsupported } from './errors.ts';
import { checkProducer, quotaRefusalOf } from './producer-policies.ts';
import { addSchema, schemaOf } from './schemas.ts';
import {
  DROPPED,
  refuseInTransaction,
  sendInTransaction,
  type TransactionalProducer,
} from './transactional-sends.ts';

const MOST_PRODUCERS = 100_000;

interface Attachment {
  readonly topic: Topic;
  readonly producer: Producer;
  readonly session: Session;
  readonly intake: Intake;
  readonly inflow: RateMeter;
  readonly releaseGrant: () => void;
  /** Tells the client whether the producer is ready or waiting. */
  answer(requestId: Long): void;
  isAdmitted: boolean;
  /** The id of the producer's latest request, until the client has been told that the producer is ready. */
  unanswered: Long | undefined;
  /** Made at the producer's first send in a transaction. */
  transactional?: TransactionalProducer;
}

/** A connection's producers. */
export class Producing {
  readonly #client: Client;
  readonly #attached = new Map<number, Attachment>();
  /** Producers that the broker has closed. Their messages in flight are dropped unanswered, and the client sends them again. */
  readonly #ousted = new Set<number>();

  constructor(client: Client) {
    this.#client = client;
  }

  get isInUse(): boolean {
    return this.#attached.size > 0;
  }

  async attach(request: CommandBody<'producer'>): Promise<void> {
    const client = this.#client;
    const id = request.producerId.toNumber();
    const known = this.#attached.get(id);
    if (known !== undefined) return known.answer(request.requestId);
    this.#checkCanAttach(request);
    const details = client.detailsWith(request.properties);
    const name = client.topicName(request.topic);
    const { initialSubscription } = request;
    const [applicant, schema] = [producerRequestOf(request), schemaOf(request.schema)];
    const rights: Right[] = initialSubscription ? ['write', 'read'] : ['write'];
    const topic = await client.topic(name, 'producer', schema, rights);
    checkStillOpen(topic);
    const schemaVersion = await this.#prepare(topic, applicant, schema, initialSubscription).catch(
      (error: unknown) => {
        topic.release();
        checkStillOpen(topic);
        throw asProducersRefusal(error);
      },
    );
    if (client.connection.hasBegunClosing) return topic.release();
    // On a topic that has closed meanwhile, messages would get receipts and be kept nowhere.
    checkStillOpen(topic);

    const session = client.session(name.vhost);
    // A client backs off for up to a minute after a refusal, so a producer that a quota has closed waits here instead.
    const { limits } = topic.queue;
    const quota = limits?.exceededQuota();
    const waitsForRoom = quota?.policy === 'producer_request_hold' && this.#ousted.has(id);
    let topicEpoch: number | undefined;
    const producer: Producer = {
      ...applicant,
      admit: (epoch) => {
        topicEpoch = epoch;
        attachment.isAdmitted = true;
        attachment.answer(attachment.unanswered!);
      },
      oust: (reason) => this.#oust(id, attachment, reason),
    };
    const attachment: Attachment = {
      topic,
      producer,
      session,
      intake: session.publisher.intake,
      inflow: new RateMeter(topic.inflow),
      releaseGrant: session.rights.hold(
        () => session.checkTopic(name, 'write'),
        (error) => producer.oust(error as RefusedError),
      ),
      isAdmitted: false,
      unanswered: request.requestId,
      answer: (requestId) => {
        attachment.unanswered = requestId;
        const success = { requestId, name: producer.name, schemaVersion, topicEpoch };
        if (!attachment.isAdmitted)
          return client.send('producerSuccess', { ...success, lastSequenceId: -1, isReady: false });
        const last = topic.isDeduplicated
          ? client.broker.transactions.lastSequenceOf(topic.queue.log, producer.name)
          : -1n;
        const isAttached = (): boolean => this.#attached.get(id) === attachment;
        // The epoch fences the previous producer, and the sequence id says what need not be sent again. Both must be
        // durable before the client relies on them.
        Promise.all([session.vhost.synced(), last < 0 ? undefined : topic.queue.log.store.synced()]).then(
          () => {
            if (!isAttached()) return;
            if (attachment.unanswered === requestId) attachment.unanswered = undefined;
            const lastSequenceId = Long.fromBigInt(last);
            client.send('producerSuccess', { ...success, lastSequenceId, isReady: true });
          },
          (error: unknown) => isAttached() && client.connection.fail(error),
        );
      },
    };
    let isAdmitted: boolean;
    try {
      if (quota !== undefined && !waitsForRoom) throw quotaRefusalOf(limits!, quota);
      checkProducer(session.vhost.topics, topic, applicant, schema, initialSubscription);
      isAdmitted = waitsForRoom
        ? topic.producers.addAfter(producer, limits!.untilRoom())
        : topic.producers.add(producer);
    } catch (error) {
      attachment.releaseGrant();
      throw asProducersRefusal(error);
    }
    topic.producerClients.set(producer, { id, details, inflow: attachment.inflow });
    this.#attached.set(id, attachment);
    this.#ousted.delete(id);
    if (!isAdmitted) attachment.answer(request.requestId);
  }

  /** The entry is `bytes[start, end)`. The next command must wait for any promise that this returns. */
  send(
    request: CommandBody<'send'>,
    bytes: Buffer,
    start: number,
    end: number,
    now: number,
  ): Promise<void> | void {
    const client = this.#client;
    const { producerId, sequenceId, highestSequenceId } = request;
    const id = producerId.toNumber();
    const attachment = this.#attached.get(id);
    if (!attachment?.isAdmitted) {
      if (this.#ousted.has(id)) return;
      throw new MalformedError(`a message from producer ${id}, which is not attached`);
    }
    // Leaving the socket unread would hold up the client's consumers too, so an alarm closes the producer, which retries.
    const alarm = client.broker.alarms.reason;
    if (alarm !== undefined) return this.#oust(id, attachment, mustWait(alarm));
    const { limits } = attachment.topic.queue;
    const quota = limits?.exceededQuota();
    if (quota !== undefined)
      return this.#oust(id, attachment, new RefusedError('unavailable', limits!.explain(quota)));
    if (!hasChecksum(bytes, start, end)) {
      const checked = addChecksum(bytes.subarray(start, end));
      return this.send(request, checked, 0, checked.length, now);
    }
    // The client sends the message again, so its transaction goes on.
    if (!isChecksumRight(bytes, start, end)) {
      const failure = { error: ServerError.checksum, message: 'the checksum is wrong' };
      return client.sendWhenDurable('sendError', { producerId, sequenceId, ...failure });
    }
    if (request.isMarker)
      return this.#refuse(attachment, request, unsupported('the marker messages of geo-replication'));
    if (metadataSizeOf(bytes, start, end) > LARGEST_METADATA)
      return this.#refuse(
        attachment,
        request,
        unsupported(`a message with over ${LARGEST_METADATA} bytes of metadata`),
      );
    const { metadata, payloadStart } = readEntry(bytes, start, end);
    const fault = findFault(metadata, end - payloadStart);
    if (fault !== undefined) return this.#refuse(attachment, request, fault);

    const { topic, intake } = attachment;
    const count = metadata.batchSize ?? 1;
    intake.add(Math.round((end - payloadStart) / count), count);
    intake.routed += count;
    const pause = limits?.notePublished(count, end - start, now);
    if (request.leastBits !== undefined) {
      const send = sendOf(attachment, request, viewBytes(bytes, start, end), metadata);
      const storing = sendInTransaction(client, this.#transactional(id, attachment), request, send);
      if (pause === undefined) return storing;
      // The receipt does not wait for the pause.
      return client.connection.waitForLimit(Promise.all([storing?.then(() => client.endOfInput()), pause]));
    }
    const { log } = topic.queue;
    let messageId = DROPPED;
    if (topic.isDeduplicated && isResent(attachment, request, metadata)) client.receipt.add(log.store);
    else {
      const entry = new IncomingEntry(viewBytes(bytes, start, end), metadata, now);
      messageId = { ledger: log.id, entry: topic.append(entry, client.receipt) };
      attachment.inflow.add(entry.span, end - start, now);
      if (attachment.session.vhost.isTracing) tracePublish(attachment, entry);
    }
    client.sendWhenDurable('sendReceipt', {
      producerId,
      sequenceId,
      messageId,
      highestSequenceId: highestSequenceId ?? 0,
    });
    client.connection.waitForLimit(pause);
  }

  /** The answer follows the receipts of the producer's earlier messages. */
  detach({ producerId, requestId }: CommandBody<'closeProducer'>): void {
    this.#remove(producerId.toNumber());
    this.#ousted.delete(producerId.toNumber());
    this.#client.sendWhenDurable('success', { requestId });
  }

  close(): void {
    for (const id of this.#attached.keys()) this.#remove(id);
  }

  #refuse(attachment: Attachment, request: CommandBody<'send'>, fault: PulsarError): Promise<void> | void {
    const { producerId, sequenceId, leastBits } = request;
    if (leastBits === undefined)
      return this.#client.sendWhenDurable('sendError', { producerId, sequenceId, ...errorFieldsOf(fault) });
    const producer = this.#transactional(producerId.toNumber(), attachment);
    return refuseInTransaction(this.#client, producer, request, fault);
  }

  /** A message counts as the topic's, and is traced, only once it has been committed. */
  #transactional(id: number, attachment: Attachment): TransactionalProducer {
    return (attachment.transactional ??= {
      topic: attachment.topic,
      isAttached: () => this.#attached.get(id) === attachment,
      oust: (reason) => this.#oust(id, attachment, reason),
      onPublished: (entry) => {
        attachment.inflow.add(entry.span, entry.storedSize - PREFIX_SIZE, entry.arrivedAt);
        if (attachment.session.vhost.isTracing) tracePublish(attachment, entry);
      },
    });
  }

  #checkCanAttach({ name, initialSubscription }: CommandBody<'producer'>): void {
    const { reason } = this.#client.broker.alarms;
    if (reason !== undefined) throw mustWait(reason);
    checkNames(name, initialSubscription);
    if (this.#attached.size + this.#ousted.size >= MOST_PRODUCERS)
      throw unsupported(`over ${MOST_PRODUCERS} producers on a connection`);
  }

  /**
   * Unless the producer would be refused, gives the topic the producer's schema and initial subscription. Resolves with
   * the schema's version.
   */
  async #prepare(
    topic: Topic,
    applicant: ProducerRequest,
    schema: Schema | undefined,
    initialSubscription: string | undefined,
  ): Promise<Buffer> {
    const { name, queue, producers } = topic;
    producers.check(applicant);
    checkProducer(
      this.#client.session(name.vhost).vhost.topics,
      topic,
      applicant,
      schema,
      initialSubscription,
    );
    const version = await addSchema(this.#client, name, schema);
    // A non-persistent topic keeps nothing for a subscription that has no consumer.
    if (initialSubscription && name.isPersistent) {
      const isNew = queue.stream.find(initialSubscription) === undefined;
      await queue.ensureCursor({ name: initialSubscription, isDurable: true, position: 'first' });
      if (isNew)
        await this.#client.record('subscription.create', name, { subscription: initialSubscription });
    }
    return version;
  }

  /** A producer whose request is still open gets an error instead, as a client cannot close a producer it does not have yet. */
  #oust(id: number, { isAdmitted, unanswered: requestId }: Attachment, reason: RefusedError): void {
    const client = this.#client;
    this.#remove(id);
    if (isAdmitted) this.#ousted.add(id);
    if (requestId !== undefined) {
      // An admitted producer is told to retry, as it would if it had been answered and then closed.
      const failure = errorFieldsOf(isAdmitted ? new RefusedError('unavailable', reason.message) : reason);
      return client.send('error', { requestId, ...failure });
    }
    client.sendWhenDurable('closeProducer', { producerId: id, requestId: UNASKED });
    client.endOfInput();
  }

  #remove(id: number): void {
    const attachment = this.#attached.get(id);
    if (attachment === undefined) return;
    const { topic, producer } = attachment;
    this.#attached.delete(id);
    attachment.releaseGrant();
    topic.producers.remove(producer);
    topic.release();
  }
}

function producerRequestOf(request: CommandBody<'producer'>): ProducerRequest {
  const { name, accessMode = 0, epoch, isNamedByUser, topicEpoch } = request;
  if (!(accessMode in ACCESS_MODES)) throw unsupported(`producer access mode ${accessMode}`);
  return {
    name: name || `keyway-${randomUUID()}`,
    accessMode: ACCESS_MODES[accessMode],
    reconnections: epoch?.toNumber() ?? 0,
    isNamedByUser: Boolean(name) && isNamedByUser !== false,
    topicEpoch: topicEpoch?.toNumber(),
  };
}

function asProducersRefusal(error: unknown): unknown {
  const isBusy = error instanceof RefusedError && error.refusal === 'in-use';
  return isBusy ? new PulsarError(ServerError.producerBusy, error.message) : error;
}

function mustWait(alarm: string): RefusedError {
  return new RefusedError('unavailable', `the broker is ${alarm}, so producers must wait`);
}

function checkStillOpen({ queue }: Topic): void {
  if (queue.stream.isClosed)
    throw new RefusedError('unavailable', 'the topic was deleted or moved meanwhile');
  if (queue.isTerminated) throw new PulsarError(ServerError.topicTerminated, 'Topic was already terminated');
}

function findFault(metadata: Metadata, payloadSize: number): PulsarError | undefined {
  const { batchSize = 1, uncompressedSize = 0 } = metadata;
  if (batchSize < 1 || batchSize > Math.min(MAX_SPAN, 1 + MOST_MESSAGES_PER_BYTE * payloadSize)) {
    return unsupported(
      `a batch of ${batchSize} messages in ${payloadSize} bytes: the most in one batch is ${MAX_SPAN}`,
    );
  }
  if (uncompressedSize <= LARGEST_UNCOMPRESSED || !metadata.compression || isChunk(metadata))
    return undefined;
  return unsupported(`a message or batch that decompresses to over ${LARGEST_UNCOMPRESSED} bytes`);
}

function isResent(
  { topic, producer }: Attachment,
  request: CommandBody<'send'>,
  metadata: Metadata,
): boolean {
  return isDuplicate(
    topic.queue.log,
    producer.name,
    request.sequenceId.toBigInt(),
    lastSequenceIn(request, metadata),
  );
}

/** A message's chunks share their sequence id, so only the last chunk records the id. */
function lastSequenceIn(request: CommandBody<'send'>, metadata: Metadata): bigint | undefined {
  if (isChunk(metadata) && metadata.chunkIndex !== metadata.chunkCount! - 1) return undefined;
  const [first, highest] = [request.sequenceId.toBigInt(), request.highestSequenceId?.toBigInt() ?? 0n];
  return highest > first ? highest : first;
}

/** A client that has lost a receipt sends the same bytes again, which a transaction takes once even without deduplication. */
function sendOf(
  { topic, producer }: Attachment,
  request: CommandBody<'send'>,
  entry: Uint8Array,
  metadata: Metadata,
): Send {
  const { id } = topic.queue.log;
  const record = new ByteWriter();
  writeRecord(record, new IncomingEntry(entry, metadata, 0));
  const source = `${id} ${request.sequenceId.toString()} ${producer.name}`;
  return {
    targets: [id],
    record: record.view(),
    resendKey: createHash('sha1').update(source).update(entry).digest('base64'),
    sequence: topic.isDeduplicated
      ? { producer: producer.name, last: String(lastSequenceIn(request, metadata) ?? -1) }
      : undefined,
  };
}

/** Each message of a batch is traced by itself. */
function tracePublish({ session, topic }: Attachment, entry: Payload): void {
  const record = new ByteWriter();
  writeRecord(record, entry);
  const message = new MessageViews(new PulsarMessage()).read(record.view(), 0);
  for (; message.index < message.span; message.index++)
    session.events.tracePublish(message, [topic.queue.name]);
}
