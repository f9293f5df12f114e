// A STOMP client that shares no code with the broker, and shows each frame as it came.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { connect } from 'node:net';
import { connect as connectTls } from 'node:tls';
import { until } from './amqp.ts';

/** Headers are written as they are given, with no escaping. A Buffer gets a content-length. */
export function frame(command, headers = {}, body = '') {
  const all = Buffer.isBuffer(body) ? { 'content-length': body.length, ...headers } : headers;
  const lines = Object.entries<string | number | undefined>(all).flatMap(([name, value]) =>
    value === undefined ? [] : `${name}:${value}\n`,
  );
  return Buffer.concat([`${command}\n${lines.join('')}\n`, body, '\0'].map((part) => Buffer.from(part)));
}

export const texts = (frames) => frames.map(({ body }) => String(body));

export class RawStomp {
  inbox = [];
  heartbeats = 0;
  isClosed = false;
  #unread = Buffer.alloc(0);
  #receipts = 0;

  static async dial(t, url, tls) {
    const { hostname: host, port } = new URL(url);
    const client = new RawStomp();
    const socket = tls
      ? connectTls({ host, port, servername: 'localhost', ...tls })
      : connect({ host, port });
    client.socket = socket.setNoDelay().on('error', () => {});
    socket.on('data', (bytes) => client.#read(bytes)).on('close', () => (client.isClosed = true));
    t.after(() => socket.destroy());
    await once(socket, 'connect');
    return client;
  }

  /** Apart from `tls`, the options are the headers of CONNECT. */
  static async open(t, url, { tls, ...headers } = {}) {
    const client = await RawStomp.dial(t, url, tls);
    client.write('CONNECT', { 'accept-version': '1.2', ...headers });
    client.connected = (await client.next('CONNECTED')).headers;
    return client;
  }

  write(command, headers, body) {
    this.socket.write(frame(command, headers, body));
  }

  /** Resolves with the frame's receipt, or rejects with an ERROR. */
  async request(command, headers, body) {
    const receipt = `receipt-${++this.#receipts}`;
    this.write(command, { ...headers, receipt }, body);
    assert.equal((await this.next('RECEIPT')).headers['receipt-id'], receipt);
  }

  send(destination, body, headers) {
    return this.request('SEND', { destination, persistent: true, ...headers }, body);
  }

  subscribe(destination, headers) {
    return this.request('SUBSCRIBE', { destination, id: 's', ...headers });
  }

  answer(command, message, headers) {
    return this.request(command, { id: message.headers.ack, ...headers });
  }

  /** The first frame with this command. Rejects if an ERROR or the end comes instead. */
  async next(command, timeoutMs) {
    const find = () => this.inbox.findIndex((each) => [command, 'ERROR'].includes(each.command));
    await until(() => find() >= 0 || this.isClosed, timeoutMs);
    assert.ok(find() >= 0, 'the connection has closed');
    const [found] = this.inbox.splice(find(), 1);
    if (found.command === command) return found;
    throw Object.assign(new Error(`${found.headers.message}: ${found.body}`), { headers: found.headers });
  }

  async take(count, timeoutMs) {
    const messages = [];
    while (messages.length < count) messages.push(await this.next('MESSAGE', timeoutMs));
    return messages;
  }

  closed() {
    return until(() => this.isClosed);
  }

  #read(bytes) {
    let unread = Buffer.concat([this.#unread, bytes]);
    for (;;) {
      for (; unread[0] === 10; unread = unread.subarray(1)) this.heartbeats++;
      const headEnd = unread.indexOf('\n\n');
      if (headEnd < 0) break;
      const [command, ...lines] = unread.toString('utf8', 0, headEnd).split('\n');
      const headers = Object.fromEntries(lines.map((line) => /^(.*?):(.*)$/s.exec(line).slice(1)));
      assert.equal(Object.keys(headers).length, lines.length, 'a header is repeated');
      const end = headEnd + 2 + Number(headers['content-length'] ?? 0);
      if (unread.length < end + 2) break;
      assert.equal(unread.toString('latin1', end, end + 2), '\0\n');
      this.inbox.push({ command, headers, body: unread.subarray(headEnd + 2, end) });
      unread = unread.subarray(end + 2);
    }
    this.#unread = unread;
  }
}
