// An AMQP 1.0 client that sends whatever a test says, for what rhea cannot be made to send.
import { connect } from 'node:net';
import { Descriptor } from '../../src/protocols/amqp10/codec/descriptors.ts';
import {
  AMQP_HEADER,
  encodeFrame,
  FrameReader,
  SASL_HEADER,
} from '../../src/protocols/amqp10/codec/frames.ts';
import { decode, encode } from '../../src/protocols/amqp10/codec/performatives.ts';
import { Value } from '../../src/protocols/amqp10/codec/value.ts';
import { Input } from '../../src/protocols/shared/input.ts';
import { until } from './amqp.ts';

const NAMES = new Map(Object.entries(Descriptor).map(([name, code]) => [code, name]));

export const section = (name, content) => content.describedAs(Descriptor[name]).encode();
export const dataOf = (content) => section('data', Value.binary(Buffer.from(content)));

export function frameOf(name, fields, payload = Buffer.alloc(0), channel = 0) {
  const frame = Buffer.concat([encodeFrame(channel, name, fields), payload]);
  frame.writeUInt32BE(frame.length);
  return frame;
}

/** All that a client sends to log in and open the connection, which it may send at once. */
export const opening = (open = {}) => [
  SASL_HEADER,
  frameOf('saslInit', { mechanism: 'PLAIN', response: Buffer.from('\0guest\0guest') }),
  AMQP_HEADER,
  frameOf('open', { containerId: 'raw', ...open }),
];

export class RawAmqp10 {
  /** Frames that no `take` has asked for yet. */
  inbox = [];
  isClosed = false;

  constructor(t, url) {
    const { hostname: host, port } = new URL(url);
    const input = new Input();
    const frames = new FrameReader(input, Infinity);
    this.socket = connect({ host, port, noDelay: true }).on('error', () => {});
    this.socket.on('close', () => (this.isClosed = true));
    this.socket.on('data', (bytes) => {
      input.push(bytes);
      while (input.size >= 8) {
        if (input.bytes.toString('latin1', input.position, input.position + 4) === 'AMQP')
          this.inbox.push({ name: 'header', bytes: Buffer.from(input.take(8)) });
        else if (!frames.next()) break;
        else if (NAMES.has(frames.kind)) {
          const name = NAMES.get(frames.kind);
          const payload = Buffer.from(frames.bytes.subarray(frames.payloadStart, frames.end));
          this.inbox.push({ ...frames.decode(name), name, payload });
        }
      }
      input.keep();
    });
    t.after(() => this.socket.destroy());
  }

  /** Opens the connection, and a session on channel 0. */
  async open(open, begin) {
    this.socket.write(Buffer.concat(opening(open)));
    this.send('begin', { nextOutgoingId: 0, incomingWindow: 1000, outgoingWindow: 1000, ...begin });
    await this.take('begin');
    return this;
  }

  send(name, fields, payload, channel) {
    this.socket.write(frameOf(name, fields, payload, channel));
  }

  async attach(handle, isReceiver, address, more = {}) {
    const role = isReceiver ? 'source' : 'target';
    const terminus = { [role]: encode(role, { address }) };
    this.send('attach', { name: `link ${handle}`, handle, isReceiver, ...terminus, ...more });
    return this.take('attach');
  }

  /** Rejects with the error of a frame that ends something, if that comes first. */
  async take(name) {
    const frame = await until(
      () => this.inbox.find((each) => each.name === name || each.error) ?? this.isClosed,
    );
    if (frame === true) throw new Error('the socket was closed');
    this.inbox.splice(this.inbox.indexOf(frame), 1);
    if (frame.error === undefined) return frame;
    const { condition, description } = decode('error', frame.error);
    throw new Error(`${frame.name} ${condition} ${description}`);
  }

  /** Resolves once the broker has handled all that was sent. */
  async sync(channel = 99) {
    this.send('begin', { nextOutgoingId: 0, incomingWindow: 1, outgoingWindow: 1 }, undefined, channel);
    this.send('end', {}, undefined, channel);
    await this.take('begin');
    await this.take('end');
  }
}
