import { Backoff } from '../support/async/backoff.ts';
import { MalformedError } from '../support/errors.ts';
import type { Answer, DestinationChannel, DestinationListener } from './link-channels.ts';
import type { LinkMessage } from './link-message.ts';

/** With this much unconfirmed, the source's socket is left unread. That bounds a link's memory. */
export const MOST_UNCONFIRMED_BYTES = 16 << 20;
const MOST_MESSAGES = 65_535;

const FIRST_RETRY_MS = 20;
const LONGEST_RETRY_MS = 2000;

/**
 * The publishing half of a link. It keeps each message until the destination has routed and confirmed it, and
 * outlives connections, because asking the source to redeliver would count toward the source's delivery limit.
 */
export class LinkPublisher implements DestinationListener {
  confirmed = 0;
  /** Messages that have been added and not yet confirmed or abandoned. */
  pending = 0;
  /** Why the destination last refused a message. It is cleared once every refused message has been taken. */
  refusal: string | undefined;
  readonly #onProgress: () => void;
  #channel: DestinationChannel | undefined;
  /** In the order of their confirm tags, from `#firstTag` on. A message that has been answered leaves a gap. */
  #sent: (LinkMessage | undefined)[] = [];
  #firstTag = 1;
  /** The index in `#sent` of the first unanswered message. */
  #answered = 0;
  /** The index in `#sent` from which to search for the next returned message. */
  #returned = 0;
  #waiting: LinkMessage[] = [];
  readonly #refused = new Set<LinkMessage>();
  /** A queue is full, so new messages wait behind the refused messages. */
  #isHeldBack = false;
  /** How many waiting messages the next try sends. It is small while each refusal may cost other queues a copy. */
  #window = Infinity;
  #bytes = 0;
  #retry: NodeJS.Timeout | undefined;
  readonly #backoff = new Backoff(FIRST_RETRY_MS, LONGEST_RETRY_MS);

  constructor(onProgress: () => void) {
    this.#onProgress = onProgress;
  }

  get hasRoom(): boolean {
    return this.#bytes < MOST_UNCONFIRMED_BYTES && this.pending < MOST_MESSAGES;
  }

  get isFlowing(): boolean {
    return this.#channel !== undefined && this.blockedReason === undefined;
  }

  /** Whether any sent message awaits its confirm. */
  get isAwaiting(): boolean {
    return this.pending > this.#waiting.length;
  }

  get blockedReason(): string | undefined {
    const alarm = this.#channel?.blockedBy;
    return alarm === undefined ? this.refusal : `the destination blocks publishers: ${alarm}`;
  }

  /** Takes a new channel into use, unless `signal` says that its connection has ended meanwhile. */
  attach(channel: DestinationChannel, signal: AbortSignal): void {
    signal.throwIfAborted();
    signal.addEventListener('abort', () => this.#detach());
    this.#channel = channel;
    this.#sendWaiting();
  }

  #detach(): void {
    clearTimeout(this.#retry);
    this.#channel = this.#retry = undefined;
    this.#waiting = this.#waiting.concat(this.#sent.filter((message) => message !== undefined));
    for (const message of this.#waiting) message.refusedAs = undefined;
    this.#sent = [];
    this.#firstTag = 1;
    this.#answered = this.#returned = 0;
    this.dropAbandoned();
  }

  add(message: LinkMessage): void {
    this.pending++;
    this.#bytes += message.size;
    if (this.#channel === undefined || this.#isHeldBack) this.#waiting.push(message);
    else this.#send(message, this.#channel);
  }

  dropAbandoned(): void {
    for (const message of this.#waiting) if (message.state === 'abandoned') this.#release(message);
    this.#waiting = this.#waiting.filter(({ state }) => state === 'unconfirmed');
  }

  onAnswer(firstTag: number, lastTag: number, answer: Answer): void {
    const last = lastTag - this.#firstTag;
    if (last >= this.#sent.length)
      throw new MalformedError('the destination confirmed more than it was sent');
    for (let index = Math.max(this.#answered, firstTag - this.#firstTag); index <= last; index++)
      this.#answer(index, answer);
    while (this.#answered < this.#sent.length && this.#sent[this.#answered] === undefined) this.#answered++;
  }

  onReadEnd(): void {
    if (this.#channel === undefined) return;
    this.#sent.splice(0, this.#answered);
    this.#firstTag += this.#answered;
    this.#returned = Math.max(0, this.#returned - this.#answered);
    this.#answered = 0;
    const isWindowTaken = this.#window > 1 && this.#window < Infinity && !this.isAwaiting;
    if (isWindowTaken) this.#sendWaiting();
    else if (this.#waiting.length > 0 || this.#isHeldBack) this.#retryLater();
    this.#onProgress();
  }

  #send(message: LinkMessage, channel: DestinationChannel): void {
    channel.send(message);
    message.refusedAs = undefined;
    message.isReturned = false;
    this.#sent.push(message);
  }

  #answer(index: number, answer: Answer): void {
    const message = this.#sent[index];
    if (message === undefined) return;
    const isTaken = answer !== 'refused';
    if (answer === 'unroutable') message.isReturned = true;
    // The return must have been of an identical message, which would be mistaken for delivered.
    if (!isTaken && message.isReturned)
      throw new Error('the destination both returned and refused a message');
    this.#sent[index] = undefined;
    if (isTaken && !message.isReturned) {
      message.state = 'confirmed';
      this.confirmed++;
      if (this.#refused.size > 0 && this.#refused.has(message)) this.#backoff.reset();
      this.#release(message);
    } else if (message.state === 'abandoned') this.#release(message);
    else {
      this.#waiting.push(message);
      this.#refused.add(message);
      if (!isTaken) this.#holdBack(message, this.#firstTag + index);
      this.refusal = isTaken
        ? `the destination has no route for ${this.#channel!.describeRoute(message)}`
        : 'the destination refuses messages, as a full queue does';
    }
  }

  #holdBack(refused: LinkMessage, tag: number): void {
    this.#isHeldBack = true;
    if (this.#channel!.tracksResends) refused.refusedAs = tag;
    else if (refused.sections !== undefined || refused.exchange.length > 0) this.#window = 1;
  }

  #release(message: LinkMessage): void {
    this.pending--;
    this.#bytes -= message.size;
    if (this.#refused.size > 0 && this.#refused.delete(message) && this.#refused.size === 0)
      this.refusal = undefined;
  }

  /** Finds the sent message by its bytes: a return has no tag, but comes in order and before its confirm. */
  onReturn({ address, properties, body }: LinkMessage): void {
    const sent = this.#sent;
    const isAlike = (message: LinkMessage | undefined): message is LinkMessage =>
      message !== undefined && message.body.equals(body) && message.address.equals(address);
    for (let index = this.#returned; index < sent.length; index++) {
      const message = sent[index];
      if (!isAlike(message) || !message.properties.equals(properties)) continue;
      message.isReturned = true;
      this.#returned = index + 1;
      return;
    }
    // The destination has changed the properties, so every message with this address and body is sent again.
    const suspects = sent.filter(isAlike);
    if (suspects.length === 0)
      throw new MalformedError('the destination returned a message that it was not sent');
    for (const message of suspects) message.isReturned = true;
  }

  #retryLater(): void {
    this.#retry ??= setTimeout(() => {
      this.#retry = undefined;
      // A confirm that is still to come may refuse an earlier message. The last confirm schedules another retry.
      if (!this.#isHeldBack || !this.isAwaiting) this.#sendWaiting();
    }, this.#backoff.next());
  }

  #sendWaiting(): void {
    const next = this.#waiting.sort((one, other) => one.serial - other.serial).splice(0, this.#window);
    this.#isHeldBack = this.#waiting.length > 0;
    this.#window = this.#isHeldBack ? 2 * this.#window : Infinity;
    for (const message of next) this.#send(message, this.#channel!);
  }
}
