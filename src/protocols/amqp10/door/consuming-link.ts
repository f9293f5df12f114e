import { readConsumerArguments } from '../../../broker/arguments/consumer-arguments.ts';
import type { Queue } from '../../../broker/queues/queue.ts';
import type { Delivery } from '../../../delivery/consumer.ts';
import { ByteWriter } from '../../../support/bytes/byte-writer.ts';
import { ClientConsumer, type ConsumerDoor, type Holder } from '../../shared/client-consumer.ts';
import type { Unacked } from '../../shared/unacked.ts';
import { decode, encode, type Fields, SettleMode } from '../codec/performatives.ts';
import { Value } from '../codec/value.ts';
import { parseAddress } from '../format/addresses.ts';
import { toAmqp10 } from '../format/convert.ts';
import { NO_OFFSET, writeEnvelope } from '../format/envelope.ts';
import { Amqp10Error } from './errors.ts';
import { OutgoingLink } from './outgoing-link.ts';
import { readSourceOptions } from './source-options.ts';

const DEFAULT_OUTCOME = encode('modified', { deliveryFailed: true });
const OUTCOMES = Value.symbols(
  ['accepted', 'rejected', 'released', 'modified'].map((name) => `amqp:${name}:list`),
);
const ENVELOPE = new ByteWriter();

/** A link from a queue or a stream. */
export class ConsumingLink extends OutgoingLink implements ConsumerDoor {
  readonly channel: number = this.session.number;
  readonly unacked: Unacked<Holder> = this.session.unsettled;
  consumer: ClientConsumer | undefined;
  readonly #isSettled = this.request.sendSettleMode === SettleMode.settled;
  /** A size of 0 is no limit. */
  readonly #maxMessageSize = this.request.maxMessageSize || Infinity;
  #isStream = false;
  #hasHadFlow = false;
  #isActive: boolean | undefined;

  describe(): object {
    const { source } = this.request;
    return {
      handle: this.handle,
      link_name: this.name,
      source_address: (source && decode('source', source).address) ?? null,
      queue_name: this.consumer?.info.queue.name,
      send_settled: this.#isSettled,
      max_message_size: this.request.maxMessageSize || 'unlimited',
      delivery_count: this.credit.used >>> 0,
      credit: this.credit.left,
    };
  }

  sharedRoom(): number {
    return this.credit.left;
  }

  send(holder: Holder, { message: original, offset, redelivered, attempts, time }: Delivery): void {
    const { session } = this;
    const message = toAmqp10(original);
    const { bytes, bareStart, end } = message.sections.locate();
    const failures = attempts === undefined ? 0 : attempts.failures;
    const returns = attempts === undefined ? 0 : attempts.returns;
    const isFirst = !redelivered && original.recentDeaths === 0;
    ENVELOPE.clear();
    writeEnvelope(ENVELOPE, message, isFirst, failures, returns, this.#isStream ? offset : NO_OFFSET);
    const size = ENVELOPE.length + end - bareStart;
    if (size > this.#maxMessageSize) return this.#giveBackOversized(holder, offset, size);
    const id = session.writer.send(this.handle, this.#isSettled, ENVELOPE, bytes, bareStart, end);
    if (!this.#isSettled) {
      session.unsettled.add(id, holder, offset, time + holder.timeoutMs);
      session.watchTimeout(time + holder.timeoutMs);
    } else if (!holder.handle!.autoAck) holder.handle!.ack(offset);
    this.useCredit();
  }

  activated(isActive: boolean): void {
    if (isActive === this.#isActive) return;
    this.#isActive = isActive;
    if (this.#hasHadFlow) this.#sendActivity();
  }

  ended(error?: unknown): void {
    this.fail(
      error ?? new Amqp10Error('resource-deleted', 'the queue or the subscription has been deleted or moved'),
    );
  }

  override wake(): void {
    super.wake();
    this.consumer?.handle?.wake();
  }

  protected get available(): number {
    return this.consumer?.handle?.ready ?? 0;
  }

  protected async open(): Promise<void> {
    const { host } = this.context;
    const wanted = this.request.source === undefined ? {} : decode('source', this.request.source);
    const [queue, terminus] = wanted.dynamic
      ? await this.createNode(wanted.capabilities)
      : [this.#queueAt(wanted), { address: wanted.address }];
    this.#isStream = queue.type === 'stream';
    if (wanted.distributionMode === 'copy' && !this.#isStream)
      throw new Amqp10Error('not-implemented', `${queue.description} cannot be browsed: only a stream can`);
    const all = readSourceOptions(wanted.filter, this.request.properties);
    const request = {
      name: this.name.slice(0, 255),
      prefetch: Infinity,
      isBounded: true,
      takesCredit: true,
      // A message that is too large for the client must not count as sent.
      autoAck: this.#isSettled && this.#maxMessageSize === Infinity,
      exclusive: false,
      ...readConsumerArguments(queue, all),
    };
    const consumer = new ClientConsumer(host, queue, request, all, this);
    await consumer.attach();
    const source = encode('source', {
      ...terminus,
      distributionMode: this.#isStream ? 'copy' : 'move',
      filter: wanted.filter,
      defaultOutcome: DEFAULT_OUTCOME,
      outcomes: OUTCOMES,
    });
    const sendSettleMode = this.#isSettled ? SettleMode.settled : SettleMode.unsettled;
    if (!this.answer({ source, sendSettleMode, maxMessageSize: this.request.maxMessageSize }))
      return consumer.cancel();
    this.consumer = consumer;
    consumer.begin();
  }

  protected onCredit(isDraining: boolean): void {
    if (!this.#hasHadFlow && this.#isActive !== undefined) this.#sendActivity();
    this.#hasHadFlow = true;
    if (isDraining) this.consumer!.drain();
    else this.consumer!.handle?.wake();
  }

  protected override letGo(isFailure: boolean): void {
    const { consumer } = this;
    super.letGo(isFailure);
    if (consumer === undefined) return;
    consumer.cancel();
    this.unacked.takeHeldBy(
      (holder) => holder.consumer === consumer,
      ({ handle }, offset) => handle?.requeue(offset, isFailure),
    );
  }

  #queueAt({ address = '' }: Fields<'source'>): Queue {
    const parsed = parseAddress(address);
    if (!parsed?.isQueue)
      throw new Amqp10Error('invalid-field', `bad address: expected /queues/Q, got '${address}'`);
    return this.context.host.queue(parsed.key, 'read');
  }

  #sendActivity(): void {
    if (this.state === 'attached')
      this.sendFlow({ properties: Value.record({ 'rabbitmq:active': Value.boolean(this.#isActive!) }) });
  }

  /** The link ends after the queue's present run, which must not lose a consumer midway. */
  #giveBackOversized({ handle }: Holder, offset: number, size: number): void {
    const detail = `message size (${size} bytes) > maximum message size (${this.#maxMessageSize} bytes)`;
    this.credit.limit = this.credit.used;
    queueMicrotask(() => {
      this.fail(new Amqp10Error('link:message-size-exceeded', detail, { scope: 'link' }));
      handle!.requeue(offset, false);
    });
  }
}
