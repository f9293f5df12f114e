import type { SourceChannel, SourceListener } from './link-channels.ts';
import type { LinkMessage } from './link-message.ts';
import { type LinkPublisher, MOST_UNCONFIRMED_BYTES } from './link-publisher.ts';
import type { AckMode, ConsumeSpec } from './link-spec.ts';

/** What becomes of a source's messages. */
export type Handling = Omit<ConsumeSpec, 'queue' | 'consumerTag' | 'arguments'>;

interface ConsumerOptions {
  readonly ackMode: AckMode;
  readonly isStream: boolean;
  /** How many messages to take. */
  readonly limit: number;
  readonly onError: (error: unknown) => void;
}

/** The consuming half of a link, for as long as one connection to the source lasts. */
export class LinkConsumer implements SourceListener {
  /** Messages that were given to the publisher. */
  taken = 0;
  /** The taken messages that the destination has confirmed. */
  settled = 0;
  /** In a stream, the last message of the confirmed prefix. */
  last: LinkMessage | undefined;
  isCommitting = false;
  readonly #channel: SourceChannel;
  readonly #handling: Handling;
  readonly #publisher: LinkPublisher;
  readonly #options: ConsumerOptions;
  /** In the order of their delivery tags. */
  #unsettled: LinkMessage[] = [];
  /** Declined messages that cannot go back to the source, since the cancel before that could delete its queue. */
  readonly #declined: LinkMessage[] = [];
  #declinedBytes = 0;
  #ackedTag = 0;
  #limit: number;
  #isConsuming = false;
  #hasUncommitted = false;

  constructor(
    channel: SourceChannel,
    handling: Handling,
    publisher: LinkPublisher,
    options: ConsumerOptions,
  ) {
    this.#channel = channel;
    this.#handling = handling;
    this.#publisher = publisher;
    this.#options = options;
    this.#limit = options.limit;
    channel.listen(this);
  }

  /** In a stream, the offset before which every message is confirmed. */
  get position(): number | undefined {
    return this.last && this.last.offset! + 1;
  }

  get declinedCount(): number {
    return this.#declined.length;
  }

  get isFinished(): boolean {
    return this.settled >= this.#options.limit;
  }

  get isWanted(): boolean {
    return this.#handling.isWanted?.() ?? true;
  }

  #staysAttached(): boolean {
    return this.#isConsuming && this.#handling.mustStayAttached === true;
  }

  /** Starts or cancels the consumer, by whether messages are wanted now. */
  adjust(): Promise<unknown> | undefined {
    const shouldConsume = this.taken < this.#limit && (this.#staysAttached() || this.isWanted);
    if (shouldConsume === this.#isConsuming) return undefined;
    this.#isConsuming = shouldConsume;
    return this.#channel.setConsuming(shouldConsume).catch(this.#options.onError);
  }

  /** Takes no more messages. Those in flight are requeued at the source when the connection closes. */
  stop(): Promise<unknown> | undefined {
    this.#limit = 0;
    const cancelled = this.adjust();
    this.#ackConfirmed();
    return cancelled;
  }

  onMessage(message: LinkMessage): void {
    this.#take(message);
  }

  onReadEnd(): void {
    this.settle();
  }

  /** Acks what can be acked, and reads on if there is room. */
  settle(): void {
    if (this.#declined.length > 0 && this.isWanted) this.#takeDeclined();
    // A cancel goes before the acks, or they would be answered with more messages.
    void this.adjust();
    // A paused consumer that stays attached must keep its prefetch full: with declined messages, or else by not acking.
    if (!this.#staysAttached() || this.isWanted || this.#declined.length > 0) this.#ackConfirmed();
    this.#channel.setReading(this.#publisher.hasRoom && this.#declinedBytes < MOST_UNCONFIRMED_BYTES);
  }

  /** The connection has ended, so the source will redeliver every message that was not acked. */
  abandon(): void {
    if (this.#options.ackMode === 'no-ack') return;
    for (const message of this.#unsettled)
      if (message.state === 'unconfirmed' && message.tag > this.#ackedTag) message.state = 'abandoned';
    this.#publisher.dropAbandoned();
  }

  #ackConfirmed(): void {
    const { ackMode, isStream } = this.#options;
    const unsettled = this.#unsettled;
    if (ackMode === 'on-publish' && unsettled.length > 0 && this.#publisher.isFlowing)
      this.#ack(unsettled.at(-1)!, true);
    let count = 0;
    while (count < unsettled.length && unsettled[count].state === 'confirmed') count++;
    if (count > 0) {
      const last = unsettled[count - 1];
      this.#ack(last, true);
      if (last.offset !== undefined) this.last = last;
      this.settled += count;
      unsettled.splice(0, count);
    }
    // A stream has only its position to resume from, so its messages must be settled in order.
    if (this.#publisher.refusal !== undefined && !isStream) this.#settlePastRefused();
    this.#commit();
  }

  #take(message: LinkMessage): void {
    const { ackMode, isStream } = this.#options;
    if (this.taken >= this.#limit && ackMode !== 'no-ack') return;
    if (this.#declined.length > 0 || (!isStream && this.#handling.declines?.(message)))
      return this.#handling.mustStayAttached ? this.#keepDeclined(message) : this.#giveBack(message);
    this.taken++;
    this.#unsettled.push(message);
    if (this.#handling.rewrite(message)) this.#publisher.add(message);
    else message.state = 'confirmed';
  }

  #keepDeclined(message: LinkMessage): void {
    this.#declined.push(message);
    this.#declinedBytes += message.size;
  }

  #takeDeclined(): void {
    this.#declinedBytes = 0;
    for (const message of this.#declined.splice(0)) this.#take(message);
  }

  #giveBack({ tag }: LinkMessage): void {
    // The cancel goes first, or the source would deliver the message again.
    void this.adjust();
    this.#channel.giveBack(tag);
    this.#hasUncommitted = this.#channel.commit !== undefined;
  }

  #ack({ tag }: LinkMessage, multiple: boolean): void {
    if (tag <= this.#ackedTag || this.#options.ackMode === 'no-ack') return;
    if (multiple) this.#ackedTag = tag;
    this.#channel.ack(tag, multiple);
    this.#hasUncommitted = this.#channel.commit !== undefined;
  }

  /** One commit is in flight at a time, so at most a prefetch of acks is not yet durable at the source. */
  #commit(): void {
    if (!this.#hasUncommitted || this.isCommitting) return;
    this.#hasUncommitted = false;
    this.isCommitting = true;
    this.#channel.commit!().then(() => {
      this.isCommitting = false;
      this.#commit();
    }, this.#options.onError);
  }

  /** Acks confirmed messages singly, so that a message with no route does not hold up those behind it. */
  #settlePastRefused(): void {
    const unconfirmed: LinkMessage[] = [];
    for (const message of this.#unsettled) {
      if (message.state === 'unconfirmed') unconfirmed.push(message);
      else this.#ack(message, false);
    }
    this.settled += this.#unsettled.length - unconfirmed.length;
    this.#unsettled = unconfirmed;
  }
}
