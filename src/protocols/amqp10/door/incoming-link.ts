import { MOST_UNCOMMITTED_BYTES } from '../../shared/input-limits.ts';
import type { ListReader } from '../codec/list-reader.ts';
import { type Fields, FlowField, ReceiveSettleMode, SettleMode } from '../codec/performatives.ts';
import { type MessageHandler, TransferReader } from '../codec/transfer-reader.ts';
import { Amqp10Error } from './errors.ts';
import { Link } from './link.ts';

/** A link on which the client sends. A client that oversteps its credit is held back by the socket, and not refused. */
export abstract class IncomingLink extends Link implements MessageHandler {
  readonly transfers: TransferReader = new TransferReader(this);
  /** The count of deliveries up to which the client has credit. */
  #limit = 0;

  abstract onMessage(id: number, isSettled: boolean, bytes: Buffer, start: number, end: number): void;

  get credit(): number {
    return Math.max(0, this.#limit - this.transfers.count);
  }

  checkSize(size: number): void {
    const { maxMessageSize } = this.context.connection.settings;
    if (size <= maxMessageSize) return;
    throw new Amqp10Error(
      'link:message-size-exceeded',
      `message size (${size} bytes) > maximum message size (${maxMessageSize} bytes)`,
    );
  }

  onBuffered(change: number): void {
    const { context } = this;
    if (
      context.unfinishedBytes + change >
      MOST_UNCOMMITTED_BYTES + context.connection.settings.maxMessageSize
    ) {
      const detail = `unfinished messages on one connection exceed ${MOST_UNCOMMITTED_BYTES} bytes`;
      throw new Amqp10Error('resource-limit-exceeded', detail);
    }
    context.unfinishedBytes += change;
  }

  takeFlow(fields: ListReader): void {
    if (fields.boolean(FlowField.echo)) this.grant(this.credit);
  }

  protected grant(credit: number): void {
    const { count, isWithinMessage } = this.transfers;
    // A sender may count a delivery only once it has sent the last frame.
    const finished = count - Number(isWithinMessage);
    this.#limit = finished + credit;
    const deliveryCount = ((this.request.initialDeliveryCount ?? 0) + finished) >>> 0;
    this.session.writer.flow({ handle: this.handle, deliveryCount, linkCredit: credit });
  }

  protected override answer(fields: Fields<'attach'>): boolean {
    const { receiveSettleMode, sendSettleMode } = this.request;
    if (receiveSettleMode === ReceiveSettleMode.second && sendSettleMode !== SettleMode.settled)
      throw new Amqp10Error('not-implemented', 'rcv-settle-mode second not supported');
    const { maxMessageSize } = this.context.connection.settings;
    return super.answer({ receiveSettleMode: ReceiveSettleMode.first, maxMessageSize, ...fields });
  }

  protected letGo(): void {
    this.transfers.dropParts();
  }
}
