import type { ChannelInfo, Connections } from '../../../broker/connections.ts';
import { ChannelSlots } from '../../shared/channel-slots.ts';
import type { FrameReader } from '../codec/frame-reader.ts';
import { METHOD_FRAME } from '../codec/frames.ts';
import { decodeMethod, methodId } from '../codec/methods.ts';
import { Channel } from './channel.ts';
import type { ConnectionContext } from './context.ts';
import { AmqpError } from './errors.ts';

/** The channels of an open connection. */
export class Channels {
  readonly #context: ConnectionContext;
  readonly #channelMax: number;
  readonly #channels = new Map<number, Channel>();
  readonly #slots: ChannelSlots;
  /** The channels that this read has had frames for, but for the current channel. */
  #touched: Set<Channel> | undefined;
  // The channel of the latest frame, which the next frame is usually for too.
  #currentNumber = 0;
  #current: Channel | undefined;
  #wakings = 0;

  constructor(context: ConnectionContext, channelMax: number, connections: Connections) {
    this.#slots = new ChannelSlots(context.session, connections);
    this.#context = context;
    this.#channelMax = channelMax;
  }

  get isAwaitingConfirm(): boolean {
    for (const channel of this.#channels.values()) if (channel.isAwaitingConfirm) return true;
    return false;
  }

  /** The next frame must wait for any promise that this returns. */
  takeFrame(frame: FrameReader): Promise<void> | void {
    const number = frame.channel;
    let channel = this.#current;
    if (channel === undefined || number !== this.#currentNumber) {
      channel = this.#channels.get(number);
      if (channel === undefined) return this.#open(frame);
      if (this.#current !== undefined) (this.#touched ??= new Set()).add(this.#current);
      this.#current = channel;
      this.#currentNumber = number;
    }
    const pending = channel.takeFrame(frame);
    if (channel.state === 'closed') {
      channel.endOfInput();
      this.#remove(number);
      this.#current = undefined;
    }
    return pending;
  }

  endOfInput(): void {
    this.#touched?.forEach((channel) => channel.endOfInput());
    this.#current?.endOfInput();
    this.#touched = this.#current = undefined;
  }

  /** One channel may fill the socket again, so the channels take turns at being woken first. */
  wakeConsumers(): void {
    const all = Array.from(this.#channels.values(), ({ deliveries }) => deliveries);
    const consuming = all.filter((deliveries) => deliveries.hasConsumers);
    if (consuming.length === 0) return;
    const [first] = consuming.splice(this.#wakings++ % consuming.length, 1);
    first.wakeConsumers();
    if (consuming.length > 0)
      this.#context.clock.defer(() => consuming.forEach((each) => each.wakeConsumers()));
  }

  release(verdict: 'requeue' | 'fail'): void {
    for (const channel of this.#channels.values()) channel.release(verdict);
    for (const number of this.#channels.keys()) this.#remove(number);
  }

  describe(): ChannelInfo[] {
    return Array.from(this.#channels.values(), (channel) => channel.describe());
  }

  #remove(number: number): void {
    this.#channels.delete(number);
    this.#slots.remove(number);
  }

  #open({ type, channel: number, bytes, start, end }: FrameReader): Promise<void> | void {
    if (type !== METHOD_FRAME)
      throw new AmqpError('UNEXPECTED_FRAME', 'expected method frame, got non method frame instead');
    const { name } = decodeMethod(bytes, start, end);
    // The answer to a close that crossed the client's own.
    if (name === 'channel.close-ok') return;
    if (name !== 'channel.open')
      return this.#context.fail(new AmqpError('CHANNEL_ERROR', "expected 'channel.open'"), methodId(name));
    const { size } = this.#channels;
    if (size >= this.#channelMax) {
      throw new AmqpError(
        'NOT_ALLOWED',
        `number of channels opened (${size}) has reached the negotiated channel_max (${this.#channelMax})`,
      );
    }
    const admitted = this.#slots.add(number);
    this.#channels.set(number, new Channel(this.#context, number));
    const answer = (): void => {
      if (this.#channels.has(number)) this.#context.sender.method(number, 'channel.open-ok');
    };
    return admitted === undefined ? answer() : admitted.then(answer);
  }
}
