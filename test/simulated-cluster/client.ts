// As little of an AMQP client as the traffic needs, since a library would cost more time than the brokers.
import { findField, tableFromJson } from '../../src/message/field-table.ts';
import { FrameReader } from '../../src/protocols/amqp091/codec/frame-reader.ts';
import {
  CONTENT_PREFIX_SIZE,
  HEADER_FRAME,
  LARGEST_FRAME,
  METHOD_FRAME,
  PROTOCOL_HEADER,
} from '../../src/protocols/amqp091/codec/frames.ts';
import { decodeMethod } from '../../src/protocols/amqp091/codec/methods.ts';
import { Input } from '../../src/protocols/shared/input.ts';
import { Deferred } from '../../src/support/async/deferred.ts';
import { bodyFrame, headerFrame, methodFrame } from '../support/raw-amqp.ts';

const PERSISTENT = Buffer.of(0x10, 0, 2);
const HAS_HEADERS = 0x20;
const STREAM_OFFSET = Buffer.from('x-stream-offset');

class ClosedError extends Error {}

export const ignoreClosed = (error) => error instanceof ClosedError || Promise.reject(error);

class Channel {
  /** Resolves with the cause, when the channel or its connection has ended. */
  ended = new Deferred();
  isOpen = true;
  onDelivery = () => {};
  #client;
  #number;
  #calls = [];
  #unconfirmed = new Map();
  #published = 0;
  #delivery;

  constructor(client, number) {
    this.#client = client;
    this.#number = number;
  }

  send(name, values) {
    if (this.isOpen) this.#client.write(methodFrame(this.#number, name, values));
  }

  call(name, values) {
    this.send(name, values);
    return this.nextMethod();
  }

  nextMethod() {
    const answer = new Deferred();
    this.#calls.push(answer);
    if (!this.isOpen) answer.reject(new ClosedError());
    return answer.promise;
  }

  /** Resolves with whether the message was confirmed. */
  publish(exchange, routingKey, body) {
    const [number, outcome] = [this.#number, new Deferred()];
    const method = methodFrame(number, 'basic.publish', { exchange, routingKey });
    if (!this.isOpen) return Promise.resolve(false);
    this.#unconfirmed.set(++this.#published, outcome);
    this.#client.write(
      Buffer.concat([method, headerFrame(number, body.length, PERSISTENT), bodyFrame(number, body)]),
    );
    return outcome.promise;
  }

  take({ type, bytes, start, end }) {
    if (type === METHOD_FRAME) return this.#takeMethod(decodeMethod(bytes, start, end));
    if (type !== HEADER_FRAME) return this.onDelivery(this.#delivery, bytes.toString('latin1', start, end));
    const flagsAt = start + CONTENT_PREFIX_SIZE;
    if ((bytes[flagsAt] & HAS_HEADERS) === 0) return;
    const from = flagsAt + 6;
    const offset = findField(bytes, from, from + bytes.readUInt32BE(from - 4), STREAM_OFFSET);
    this.#delivery.offset = offset?.toJSON();
  }

  end(cause) {
    this.isOpen = false;
    for (const answer of this.#calls.splice(0)) answer.reject(new ClosedError(cause));
    for (const outcome of this.#unconfirmed.values()) outcome.resolve(false);
    this.ended.resolve(cause);
  }

  #takeMethod(method) {
    const { name, deliveryTag, multiple, replyText } = method;
    if (name === 'basic.deliver') this.#delivery = method;
    else if (name === 'basic.ack' || name === 'basic.nack') {
      for (const [tag, outcome] of this.#unconfirmed)
        if ((tag === deliveryTag || (multiple && tag < deliveryTag)) && this.#unconfirmed.delete(tag))
          outcome.resolve(name === 'basic.ack');
    } else if (name === 'basic.cancel') {
      this.send('channel.close');
      this.end('the consumer was cancelled');
    } else if (name === 'channel.close') {
      this.send('channel.close-ok');
      this.end(replyText);
    } else if (name === 'connection.close') {
      this.send('connection.close-ok');
      this.#client.lose(replyText);
    } else this.#calls.shift()?.resolve(method);
  }
}

export class Client {
  #socket;
  #input = new Input();
  #frames = new FrameReader(this.#input, LARGEST_FRAME);
  #channels = [new Channel(this, 0)];

  /** Resolves with nothing if the node does not take the connection. */
  static async connect(node) {
    const client = new Client();
    const [control] = client.#channels;
    client.#socket = node.accept(client);
    if (client.#socket === undefined) return undefined;
    client.write(PROTOCOL_HEADER);
    try {
      await control.nextMethod();
      const capabilities = { consumer_cancel_notify: true };
      await control.call('connection.start-ok', {
        properties: tableFromJson({ capabilities }),
        mechanism: 'PLAIN',
        response: Buffer.from('\0guest\0guest'),
      });
      control.send('connection.tune-ok', { channelMax: 2047, frameMax: LARGEST_FRAME });
      await control.call('connection.open', { virtualHost: '/' });
      return client;
    } catch (error) {
      if (!(error instanceof ClosedError)) throw error;
    }
  }

  get isOpen() {
    return this.#channels[0].isOpen;
  }

  get ended() {
    return this.#channels[0].ended.promise;
  }

  async openChannel() {
    if (!this.isOpen) throw new ClosedError();
    const channel = new Channel(this, this.#channels.length);
    this.#channels.push(channel);
    await channel.call('channel.open');
    return channel;
  }

  write(bytes) {
    this.#socket.write(bytes);
  }

  receive(bytes) {
    const frames = this.#frames;
    this.#input.push(bytes, bytes.length);
    while (frames.next())
      if (this.#channels[frames.channel].isOpen) this.#channels[frames.channel].take(frames);
    this.#input.keep();
  }

  lose(cause) {
    if (this.isOpen) this.#socket.close();
    for (const channel of this.#channels) channel.end(cause);
  }
}
