// Small conveniences around rhea, the AMQP 1.0 client.
import assert from 'node:assert/strict';
import { setImmediate } from 'node:timers/promises';
import rhea from 'rhea';
import { uniqueName, until } from './amqp.ts';

export const { types } = rhea;
export const data = (content) => rhea.message.data_section(Buffer.from(content));
export const queueAt = (name) => `/queues/${encodeURIComponent(name)}`;
export const described = (descriptor, value) => types.wrap_described(value, descriptor);
export const texts = (deliveries) => deliveries.map(({ message: { body } }) => String(body.content ?? body));

const OUTCOMES = ['accepted', 'released', 'rejected', 'modified'];
const failureOf = (error) => new Error(`${error?.condition} ${error?.description ?? error?.message}`);

/** Resolves with the error that the broker has ended a link, a session or a connection with. */
export async function errorOf(endpoint) {
  return failureOf(await until(() => endpoint.error));
}

export class Client {
  #management;

  /** The connection ends with the test. The options are rhea's. */
  static async open(t, url, options = {}) {
    const { protocol, hostname: host, port, username, password } = new URL(url);
    const login = { username: username || 'guest', password: password || 'guest' };
    const container = rhea.create_container().on('error', () => {});
    const connection = container.connect({
      host,
      port,
      reconnect: false,
      tcp_no_delay: true,
      ...(protocol === 'amqps:' && { transport: 'tls', servername: 'localhost' }),
      ...login,
      ...options,
    });
    // rhea stops its timers only if the socket fails or ends.
    t.after(() => connection.socket.destroy(new Error('the test is over')));
    await new Promise((resolve, reject) => {
      const fail = ({ error }) => reject(failureOf(error ?? connection.error));
      connection.on('connection_error', fail).on('disconnected', fail);
      connection.on(
        'connection_open',
        () => connection.properties['amqp:connection-establishment-failed'] || resolve(),
      );
    });
    return Object.assign(new Client(), { connection });
  }

  session(options) {
    const session = this.connection.create_session(options);
    session.begin();
    return session;
  }

  /** `publish` resolves with the name of the outcome. A rejection's error follows the name. */
  async sender(target, options = {}, session = this.session()) {
    const link = session.open_sender({ target, treat_modified_as_released: false, ...options });
    for (const name of OUTCOMES)
      link.on(name, ({ delivery }) => {
        const { error } = delivery.remote_state;
        delivery.resolve?.(error ? `${name} ${failureOf(error).message}` : name);
      });
    await opened(link, 'sender', () => link.target?.described !== undefined);
    link.publish = async (message) => {
      await until(() => link.sendable());
      const whole = typeof message === 'string' ? { durable: true, body: data(message) } : message;
      return new Promise((resolve) => (link.send(whole).resolve = resolve));
    };
    return link;
  }

  /** `take(n)` waits for the next n deliveries, which are not settled. */
  async receiver(source, { credit = 100, ...options } = {}, session = this.session()) {
    const link = session.open_receiver({ source, credit_window: 0, autoaccept: false, ...options });
    link.inbox = [];
    link.on('message', ({ message, delivery }) => link.inbox.push({ message, delivery }));
    await opened(link, 'receiver', () => link.source?.described !== undefined);
    if (credit > 0) link.add_credit(credit);
    link.take = async (count) => {
      await until(() => link.inbox.length >= count);
      return link.inbox.splice(0, count);
    };
    /** Resolves with all that the broker has for the link now. */
    link.rest = async (more = 1000) => {
      link.add_credit(more);
      link.drain_credit();
      await new Promise((resolve) => link.once('receiver_drained', resolve));
      link.drain = false;
      return link.inbox.splice(0);
    };
    return link;
  }

  /** A request of management. Resolves with its status and body. */
  async manage(method, path, body = null) {
    const { sender, receiver } = await (this.#management ??= this.#openManagement());
    const id = uniqueName();
    await until(() => sender.sendable());
    sender.send({ message_id: id, subject: method, to: path, reply_to: '$me', body });
    await until(() => receiver.inbox.length > 0 || receiver.session.error || this.connection.error);
    if (receiver.inbox.length === 0) {
      this.#management = undefined;
      throw failureOf(receiver.session.error ?? this.connection.error);
    }
    const { message } = receiver.inbox.shift();
    assert.equal(message.correlation_id, id);
    return { status: Number(message.subject), body: message.body };
  }

  /** Declares a queue, and resolves with its address. */
  async queue(type = 'classic', all = {}, name = uniqueName(type)) {
    const { status, body } = await this.manage('PUT', queueAt(name), {
      arguments: { 'x-queue-type': type, ...all },
    });
    assert.ok(status < 300, body);
    return queueAt(name);
  }

  async fill(address, messages) {
    const sender = await this.sender(address);
    for (const message of messages) assert.equal(await sender.publish(message), 'accepted');
  }

  async #openManagement() {
    const session = this.session();
    const options = { name: 'management', snd_settle_mode: 1, properties: { paired: true } };
    const sender = await this.sender('/management', { ...options, source: '/management' }, session);
    // rhea tells a session's links apart by name alone.
    session.links['management sender'] = session.links.management;
    delete session.links.management;
    const receiving = { ...options, target: '/management', credit: 10_000 };
    const receiver = await this.receiver('/management', receiving, session);
    // RabbitMQ wants the credit for a reply before the request, and rhea writes flows after transfers.
    await setImmediate();
    return { sender, receiver };
  }
}

function opened(link, role, hasTerminus) {
  return new Promise((resolve, reject) => {
    link.on(`${role}_open`, () => hasTerminus() && resolve());
    link.on(`${role}_error`, () => reject(failureOf(link.error)));
    link.session.on('session_error', () => reject(failureOf(link.session.error)));
  });
}
