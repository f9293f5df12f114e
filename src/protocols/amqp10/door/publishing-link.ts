import { requestOperation } from '../../../broker/events/actions.ts';
import { MalformedError, RefusedError } from '../../../support/errors.ts';
import { Descriptor, descriptorOf } from '../codec/descriptors.ts';
import { decode, encode, SettleMode } from '../codec/performatives.ts';
import { type Address, parseAddress } from '../format/addresses.ts';
import { encodeAddress } from '../format/amqp10-message.ts';
import { PropertyField } from '../format/sections.ts';
import { Confirms } from './confirms.ts';
import { Amqp10Error } from './errors.ts';
import { IncomingLink } from './incoming-link.ts';

/** It is renewed when half is used. The disk does not hold it back, since unsynced bytes pause the socket. */
export const PUBLISHER_CREDIT = 8192;
/** What keeping a message costs beyond its own bytes. */
const BYTES_PER_PARKED = 256;
const LONGEST_NAME = 255;
const RELEASED = encode('released');

interface Parked {
  readonly id: number;
  readonly isSettled: boolean;
  readonly bytes: Buffer;
}

/**
 * A link to a queue, to an exchange or, with no address, to wherever each message's `to` says. An alarm takes away its
 * credit, and parks the messages that were on their way, so that the connection's consumers can go on.
 */
export class PublishingLink extends IncomingLink {
  readonly confirms: Confirms = new Confirms(this.session);
  /** Absent on an anonymous link. */
  #address: Buffer | undefined;
  /** On an anonymous link, the `to` of the latest message, which the next message usually has too. */
  #latest: { readonly to: Buffer; readonly address: Buffer } | undefined;
  #parked: Parked[] = [];
  #stopWatching: (() => void) | undefined;
  #isTouched = false;

  onMessage(id: number, isSettled: boolean, bytes: Buffer, start: number, end: number): void {
    const { context } = this;
    if (!this.#isTouched) context.touched.push(this);
    this.#isTouched = true;
    // A message of several frames began before any alarm, and only storing it frees its memory.
    const mayGo = context.connection.broker.alarms.reason === undefined || this.transfers.isWithinMessage;
    if (mayGo && this.#parked.length === 0) return this.#publish(id, isSettled, bytes, start, end);
    this.#parked.push({ id, isSettled, bytes: Buffer.from(bytes.subarray(start, end)) });
    context.parkedBytes += BYTES_PER_PARKED + end - start;
  }

  describe(): object {
    const { target, sendSettleMode = SettleMode.mixed, initialDeliveryCount = 0 } = this.request;
    return {
      handle: this.handle,
      link_name: this.name,
      target_address: (target && decode('target', target).address) ?? null,
      snd_settle_mode: Object.entries(SettleMode).find(([, mode]) => mode === sendSettleMode)?.[0],
      max_message_size: this.context.connection.settings.maxMessageSize,
      delivery_count: (initialDeliveryCount + this.transfers.count) >>> 0,
      credit: this.credit,
      unconfirmed_messages: this.confirms.unconfirmed,
    };
  }

  endOfInput(): void {
    this.#isTouched = false;
    this.wake();
  }

  wake(): void {
    const { context } = this;
    const { alarms, clock } = context.connection.broker;
    const isAlarm = alarms.reason !== undefined;
    if (!isAlarm && this.#parked.length > 0) {
      context.now = clock.now();
      for (const { id, isSettled, bytes } of this.#takeParked())
        if (this.state === 'attached') this.#publish(id, isSettled, bytes, 0, bytes.length);
      context.message.clear();
    }
    if (this.state !== 'attached') return;
    this.confirms.endBatch();
    if (isAlarm ? this.credit > 0 : this.credit <= PUBLISHER_CREDIT / 2)
      this.grant(isAlarm ? 0 : PUBLISHER_CREDIT);
  }

  override silence(): void {
    super.silence();
    this.confirms.close();
  }

  protected async open(): Promise<void> {
    const { host } = this.context;
    let { target } = this.request;
    if (target !== undefined && descriptorOf(target) === Descriptor.coordinator)
      throw new Amqp10Error('not-implemented', 'transactions are not supported over AMQP 1.0');
    let terminus = target === undefined ? {} : decode('target', target);
    if (terminus.dynamic) {
      host.exchange('', 'write');
      [, terminus] = await this.createNode(terminus.capabilities);
    }
    target = encode('target', terminus);
    const address = terminus.address ? addressOf(terminus.address, 'invalid-field') : undefined;
    if (address !== undefined) this.#checkTarget(address);
    if (!this.answer({ target })) return;
    if (address?.isQueue) {
      const deleted = (): Error =>
        new Amqp10Error('resource-deleted', `${host.vhost.describe('queue', address.key)} has been deleted`);
      this.#stopWatching = host.vhost.queueRemovals.watch(address.key, () => this.fail(deleted()));
    }
    this.#address = address && encodeAddress(address.exchange, Buffer.from(address.key));
    this.wake();
  }

  protected override afterConfirms(send: () => void): void {
    this.confirms.endBatch(send);
  }

  protected override letGo(): void {
    super.letGo();
    this.#takeParked();
    this.#stopWatching?.();
  }

  #checkTarget({ exchange: name, key, isQueue }: Address): void {
    const { host } = this.context;
    const exchange = host.exchange(name, 'write');
    if (exchange.definition.internal)
      throw new RefusedError('access-refused', `cannot publish to internal ${exchange.description}`);
    if (isQueue && host.vhost.queues.get(key) === undefined)
      throw new RefusedError('not-found', `no ${host.vhost.describe('queue', key)}`);
  }

  #publish(id: number, isSettled: boolean, bytes: Buffer, start: number, end: number): void {
    const { message, host, now } = this.context;
    const { confirms } = this;
    try {
      message.sections.point(bytes, start, end);
      message.pointAddress(this.#address ?? this.#addressInMessage(), 0);
      message.arrivedAt = now;
      const exchange = host.publisher.admit(message);
      const receipt = isSettled ? undefined : confirms.receipt;
      confirms.receipt.mark = id;
      const outcome = host.publisher.route(exchange, message, !isSettled, receipt, this.session.number);
      if (isSettled) return;
      if (outcome === 'unroutable') confirms.settleNow(id, RELEASED);
      else confirms.add(id);
    } catch (error) {
      this.#refuse(id, isSettled, error);
    }
  }

  /** The link ends if the next message would fare no better, or if the client can be told in no other way. */
  #refuse(id: number, isSettled: boolean, cause: unknown): void {
    const isUnreadable = cause instanceof MalformedError;
    const error = isUnreadable
      ? new Amqp10Error('decode-error', `failed to parse message: ${cause.message}`, { scope: 'link' })
      : Amqp10Error.from(cause);
    const isGone = error.condition === 'not-found' && this.#address !== undefined;
    const isOfMessage =
      error.condition === 'precondition-failed' || (error.condition === 'not-found' && !isGone);
    if (!isSettled && error.scope === 'link')
      this.confirms.settleNow(id, isGone ? RELEASED : encode('rejected', { error: error.toValue() }));
    this.context.host.events.recordRefusal(requestOperation('transfer'), cause);
    if (isSettled || !isOfMessage) this.fail(error);
  }

  #addressInMessage(): Buffer {
    const { sections } = this.context.message;
    const to = sections.property(PropertyField.to);
    if (sections.fault !== undefined) throw sections.fault;
    if (!to?.isText)
      throw new Amqp10Error('precondition-failed', "anonymous terminus requires 'to' address to be set");
    if (!this.#latest?.to.equals(to.bytes)) {
      const { exchange, key } = addressOf(to.asText()!, 'precondition-failed');
      this.#latest = { to: Buffer.from(to.bytes), address: encodeAddress(exchange, Buffer.from(key)) };
    }
    return this.#latest!.address;
  }

  #takeParked(): Parked[] {
    for (const { bytes } of this.#parked) this.context.parkedBytes -= BYTES_PER_PARKED + bytes.length;
    return this.#parked.splice(0);
  }
}

function addressOf(text: string, condition: 'invalid-field' | 'precondition-failed'): Address {
  const address = parseAddress(text);
  if (address === undefined || address.exchange === 'amq.default')
    throw new Amqp10Error(
      condition,
      `bad address: expected /queues/Q, /exchanges/X or /exchanges/X/KEY, got '${text}'`,
    );
  if (Math.max(Buffer.byteLength(address.exchange), Buffer.byteLength(address.key)) > LONGEST_NAME)
    throw new Amqp10Error(condition, `a name or a key in an address may have at most ${LONGEST_NAME} bytes`);
  return address;
}
