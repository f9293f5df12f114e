import { Deferred } from '../../../support/async/deferred.ts';
import { ByteWriter } from '../../../support/bytes/byte-writer.ts';
import { MalformedError } from '../../../support/errors.ts';
import { Descriptor, descriptorAt } from '../codec/descriptors.ts';
import type { ListReader } from '../codec/list-reader.ts';
import { decode, DispositionField, type Fields, FlowField } from '../codec/performatives.ts';
import { leftOf, unwrapped } from '../codec/serial.ts';
import { type MessageHandler, TransferReader } from '../codec/transfer-reader.ts';
import type { TransferWriter } from '../codec/transfer-writer.ts';

/** The largest message that RabbitMQ can be set to take. */
const LARGEST_MESSAGE = 512 << 20;
const NO_HEAD = new ByteWriter();

/** An error that a listener throws ends the connection. */
export interface LinkListener extends Partial<Pick<MessageHandler, 'onMessage'>> {
  /** The broker has settled the session's deliveries from `first` to `last`. `kind` is the outcome's descriptor. */
  onOutcome?(first: number, last: number, kind: number): void;
  /** The link may have room again. */
  onRoom?(): void;
  /** Called after the frames of one socket read, so that they can be answered in one write. */
  onReadEnd?(): void;
}

export function endedBy(what: string, { error }: Fields<'close'>): Error {
  const { condition, description } = error === undefined ? {} : decode('error', error);
  return new Error(condition === undefined ? what : `${what}: ${condition} ${description ?? ''}`);
}

/** A client's end of a link, which sends or receives. */
export class ClientLink implements MessageHandler {
  readonly attached = new Deferred();
  readonly transfers: TransferReader = new TransferReader(this);
  readonly writer: TransferWriter;
  /** The broker's attach. */
  answer: Fields<'attach'> | undefined;
  readonly #handle: number;
  readonly #request: Fields<'attach'>;
  readonly #listener: LinkListener;
  #isAttached = false;
  /** Set once this end has sent its detach, and resolved by the broker's. */
  #detached: Deferred | undefined;
  /** A sender's delivery count, and the count up to which it has credit. */
  #sent = 0;
  #limit = 0;

  constructor(writer: TransferWriter, handle: number, request: Fields<'attach'>, listener: LinkListener) {
    this.writer = writer;
    this.#handle = handle;
    this.#request = request;
    this.#listener = listener;
    writer.frame('attach', { handle, initialDeliveryCount: request.isReceiver ? undefined : 0, ...request });
  }

  hasRoom(): boolean {
    return this.#sent < this.#limit && this.writer.hasRoom();
  }

  /** The link must have room. */
  send(message: Buffer, isSettled = false): void {
    this.#sent++;
    this.writer.send(this.#handle, isSettled, NO_HEAD, message, 0, message.length);
  }

  /** Lets the broker send until the link has had this many messages in all. */
  grantUpTo(limit: number): void {
    const count = this.transfers.count - Number(this.transfers.isWithinMessage);
    const deliveryCount = ((this.answer!.initialDeliveryCount ?? 0) + count) >>> 0;
    this.writer.flow({ handle: this.#handle, deliveryCount, linkCredit: Math.max(0, limit - count) });
  }

  /** Ends the link alone. Resolves when the broker has answered, and so never if the connection is lost first. */
  detach(): Promise<void> {
    if (this.#detached === undefined) this.writer.frame('detach', { handle: this.#handle, closed: true });
    this.#isAttached = false;
    return (this.#detached ??= new Deferred()).promise;
  }

  // The rest is for `Amqp10Client` and the reader of transfers.

  isAnsweredBy({ name, isReceiver = false }: Fields<'attach'>): boolean {
    return (
      this.answer === undefined && name === this.#request.name && isReceiver !== this.#request.isReceiver
    );
  }

  /** A refusal has no terminus, and is followed by a detach that says why. */
  takeAttach(answer: Fields<'attach'>): this {
    this.answer = answer;
    this.#isAttached = (this.#request.isReceiver ? answer.source : answer.target) !== undefined;
    if (this.#isAttached) this.attached.resolve();
    return this;
  }

  takeDetach(reason: Error): void {
    if (this.#isAttached) throw reason;
    void this.detach();
    this.#detached!.resolve();
    this.attached.reject(reason);
  }

  takeFlow(fields: ListReader): void {
    const [credit, seen] = [fields.uint(FlowField.linkCredit, 0), fields.uint(FlowField.deliveryCount, 0)];
    this.#limit = this.#sent + leftOf(credit, seen, this.#sent);
  }

  takeDisposition(fields: ListReader): void {
    const { isReceiver, state } = DispositionField;
    if (!fields.boolean(isReceiver) || !fields.has(state) || this.#listener.onOutcome === undefined) return;
    const kind = descriptorAt(fields.bytes, fields.startOf(state), fields.endOf(state));
    const id = fields.uint(DispositionField.first, 0);
    const first = unwrapped(id, this.writer.nextDeliveryId);
    const last = first + ((fields.uint(DispositionField.last, id) - id) >>> 0);
    if (first < 0 || last >= this.writer.nextDeliveryId)
      throw new MalformedError('the broker settled more than it was sent');
    if (kind !== Descriptor.received) this.#listener.onOutcome(first, last, kind);
  }

  checkSize(size: number): void {
    if (size > LARGEST_MESSAGE)
      throw new MalformedError(`a link carries no message of over ${LARGEST_MESSAGE} bytes`);
  }

  onMessage(id: number, isSettled: boolean, bytes: Buffer, start: number, end: number): void {
    this.#listener.onMessage?.(id, isSettled, bytes, start, end);
  }

  wake(): void {
    this.#listener.onRoom?.();
  }

  endOfRead(): void {
    this.#listener.onReadEnd?.();
  }
}
