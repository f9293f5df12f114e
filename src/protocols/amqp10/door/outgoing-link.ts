import { Credit } from '../../shared/credit.ts';
import type { ListReader } from '../codec/list-reader.ts';
import { type Fields, FlowField } from '../codec/performatives.ts';
import { leftOf } from '../codec/serial.ts';
import { Link } from './link.ts';

/** A link on which the broker sends, as far as the client gives credit. */
export abstract class OutgoingLink extends Link {
  /** Its `used` is the link's delivery count. */
  protected readonly credit: Credit = new Credit(this.session.writer.outbox, 0);
  /** A drain is `seeking` messages, and then `finishing` until the last of them has been sent whole. */
  #drain: 'seeking' | 'finishing' | undefined;

  /** How many messages wait to be sent. */
  protected abstract readonly available: number;
  /** The client has sent a flow. For a drain, `drained` must follow unless the credit is used up first. */
  protected abstract onCredit(isDraining: boolean): void;

  hasRoom(): boolean {
    const { credit } = this;
    return credit.used < credit.limit && this.session.writer.hasRoom();
  }

  takeFlow(fields: ListReader): void {
    const { credit } = this;
    if (fields.has(FlowField.linkCredit)) {
      const seen = fields.uint(FlowField.deliveryCount, 0);
      credit.limit = credit.used + leftOf(fields.uint(FlowField.linkCredit, 0), seen, credit.used);
    }
    const isDraining = fields.boolean(FlowField.drain);
    this.#drain = isDraining ? 'seeking' : undefined;
    if (!isDraining && fields.boolean(FlowField.echo)) this.sendFlow();
    this.onCredit(isDraining);
    if (credit.left === 0) this.drained();
  }

  wake(): void {
    if (this.#drain === 'finishing') this.drained();
  }

  /** There is nothing more to send, so a client that is draining loses the rest of its credit. */
  drained(): void {
    if (this.#drain === undefined || this.state !== 'attached') return;
    this.credit.used = this.credit.limit;
    this.#drain = this.session.writer.unfinishedHandle === this.handle ? 'finishing' : undefined;
    if (this.#drain === undefined) this.sendFlow({ drain: true });
  }

  /** Call this after each message. */
  protected useCredit(): void {
    if (++this.credit.used === this.credit.limit) this.drained();
  }

  protected sendFlow(more?: Fields<'flow'>): void {
    const { handle, credit, available } = this;
    this.session.writer.flow({
      handle,
      deliveryCount: credit.used >>> 0,
      linkCredit: credit.left,
      available: Math.min(available, 0xffffffff),
      ...more,
    });
  }

  protected letGo(_isFailure: boolean): void {
    const { writer } = this.session;
    this.credit.limit = this.credit.used;
    if (writer.unfinishedHandle === this.handle) writer.dropUnfinished();
  }
}
