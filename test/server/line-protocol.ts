// A whole protocol, made only of the door kit. Each frame is a line:
//   LOGIN user password -> WELCOME     PUB queue text -> STORED count     SUB queue -> MSG tag text format deaths
//   ACK tag                            REJECT tag                         and BLOCKED, UNBLOCKED or ERROR text unasked
import { AnnotatedMessage } from '../../src/message/annotated-message.ts';
import { EMPTY_TABLE } from '../../src/message/field-table.ts';
import { ConfirmQueue } from '../../src/protocols/shared/confirm-queue.ts';
import { Credit } from '../../src/protocols/shared/credit.ts';
import { Unacked } from '../../src/protocols/shared/unacked.ts';
import { Receipt } from '../../src/storage/log/destination.ts';
import { ByteReader } from '../../src/support/bytes/byte-reader.ts';
import { ByteWriter } from '../../src/support/bytes/byte-writer.ts';
import { NO_BYTES } from '../../src/support/bytes/bytes.ts';

const FORMAT = { id: 99, name: 'line', featureLevel: 3 };
const PREFETCH = 2;

class LineMessage extends AnnotatedMessage {
  format = FORMAT;
  ownHeaders = EMPTY_TABLE;

  static of(key, body, annotations = NO_BYTES) {
    const stored = new ByteWriter()
      .u8(FORMAT.id)
      .longBytes(key)
      .longBytes(body)
      .longBytes(annotations)
      .view();
    const message = new LineMessage();
    message.pointStored(stored, 0, stored.length);
    return message;
  }

  pointStored(bytes, start, end) {
    const reader = new ByteReader(bytes, start + 1, end);
    this.stored = bytes.subarray(start, end);
    [this.ownKey, this.body, this.storedAnnotations] = [1, 2, 3].map(() => reader.longBytes());
    [this.storedSize, this.bodySize] = [end - start, this.body.length];
  }

  withStoredAnnotations(annotations) {
    return LineMessage.of(this.ownKey, this.body, annotations);
  }

  writeTo(target, at) {
    target.set(this.stored, at);
  }

  orderingKey() {
    return this.routingKey;
  }

  property() {}

  clear() {}
}

class LineHandler {
  #receipt = new Receipt();
  #unacked = new Unacked();
  #consumers = [];
  #lastTag = 0;
  #published = 0;
  #batched = 0;

  constructor(connection) {
    this.connection = connection;
    this.confirms = new ConfirmQueue(connection.transport.outbox, connection.fail);
    this.credit = new Credit(connection.transport.outbox, PREFETCH);
  }

  takeFrames(now) {
    const { connection } = this;
    const { input } = connection.transport;
    while (connection.isReading && !connection.waitIfBackedUp()) {
      const length = input.bytes.subarray(input.position, input.end).indexOf('\n');
      if (length < 0) return;
      const [verb, name, text] = input.bytes
        .toString('utf8', input.position, input.position + length)
        .split(' ');
      if (verb === 'PUB' && connection.broker.alarms.holdsPublisher(connection.throttle))
        return connection.waitForStorage();
      input.position += length + 1;
      if (verb === 'LOGIN') connection.waitFor(this.#logIn(name, text));
      else if (verb === 'SUB') connection.waitFor(this.#subscribe(name));
      else if (verb === 'PUB') this.#publish(name, text, now);
      else this.#settle(Number(name), verb === 'ACK' ? 'ack' : 'reject');
    }
  }

  endOfInput() {
    if (this.#batched === this.#published) return;
    const count = (this.#batched = this.#published);
    this.confirms.add(this.#receipt, () => this.#send(`STORED ${count}`));
  }

  onRoom() {
    for (const consumer of this.#consumers) consumer.wake();
  }

  sendBlocked(reason) {
    this.#send(reason === undefined ? 'UNBLOCKED' : 'BLOCKED');
  }

  fail(error) {
    this.#send(`ERROR ${error.message}`);
    this.connection.end();
  }

  dismiss(reason = 'the broker is stopping') {
    this.fail(new Error(reason));
  }

  release() {
    this.confirms.clear();
    for (const consumer of this.#consumers) consumer.cancel();
    this.#unacked.take(0, true, (consumer, offset) => consumer.requeue(offset, false));
  }

  describe() {
    return {
      mechanism: 'LOGIN',
      heartbeatSeconds: 0,
      frameMax: 0,
      channelMax: 0,
      clientProperties: {},
      channels: [],
    };
  }

  async #logIn(user, password) {
    const { connection } = this;
    await connection.logIn({ user, password }, (refusal) => refusal);
    if (connection.hasBegunClosing) return;
    await connection.open();
    if (connection.hasBegunClosing) return;
    this.session = connection.broker.openSession(connection.principal, '/', connection);
    await this.session.admitted;
    this.#send('WELCOME');
  }

  #publish(queue, text, now) {
    const { publisher } = this.session;
    const message = Object.assign(LineMessage.of(Buffer.from(queue), Buffer.from(text)), { arrivedAt: now });
    publisher.route(publisher.admit(message), message, false, this.#receipt);
    this.#published++;
  }

  async #subscribe(name) {
    const recipient = {
      hasRoom: () => this.credit.hasRoom(),
      deliver: (consumer, { offset, message }) => {
        this.credit.used++;
        this.#unacked.add(++this.#lastTag, consumer, offset, Infinity);
        this.connection.transport.outbox.needsLease = true;
        this.#send(`MSG ${this.#lastTag} ${message.body} ${message.format.name} ${message.recentDeaths}`);
      },
      cancelled: () => {},
    };
    const request = { name: 'line', prefetch: Infinity, isBounded: true, autoAck: false, exclusive: false };
    this.#consumers.push(await this.session.queue(name, 'read').consume(request, recipient));
    this.onRoom();
  }

  #settle(tag, verdict) {
    this.#unacked.take(tag, false, (consumer, offset) => consumer[verdict](offset));
    if (this.credit.refund()) this.onRoom();
  }

  #send(line) {
    this.connection.transport.outbox.write(Buffer.from(`${line}\n`));
  }
}

export const LINE = {
  name: 'line',
  tlsName: 'lines',
  title: 'Lines',
  metricsLabel: 'lines',
  scheme: 'line',
  tlsScheme: 'lines',
  webSocket: { subprotocols: ['lines.v2', 'lines'] },
  format: FORMAT,
  loadView: async () => LineMessage,
  loadHandler: async () => LineHandler,
  admin: {
    paths: ['/line/*'],
    loadRoutes: async () => {
      const { Hono } = await import('hono');
      return ({ broker }) =>
        new Hono().get('/line/port', (c) =>
          c.json({
            port: broker.listeners.find(({ door }) => door === 'line').port,
            user: c.var.principal.name,
          }),
        );
    },
  },
};
