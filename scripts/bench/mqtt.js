// Fan-in and fan-out through MQTT 3.1.1 at QoS 1, to persistent sessions. No client library is fast enough to find
// Keyway's limit, so this has a small client of its own.
import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { setMaxListeners } from 'node:events';
import { connect } from 'node:net';
import { getVarint, Packet, PacketWriter, varintSize } from '../../dist/protocols/mqtt/codec/packets.js';
import { Deferred } from '../../dist/support/async/deferred.js';
import { NumberedBody, SEQUENCE_SIZE } from '../../dist/tools/bench/body.js';
import { CostMeter } from '../../dist/tools/bench/meter.js';
import { DEFAULT_BODY_SIZE } from '../../dist/tools/bench/settings.js';

const SHAPES = {
  'fan-in': { publishers: 100, subscribers: 1 },
  'fan-out': { publishers: 1, subscribers: 100 },
};
const MOST_UNACKED = 100;
/** How far the publishers may be ahead of the slowest subscriber, since Mosquitto drops what does not fit its queue. */
const LEAD = 10_000;
const QOS_1 = 2;
const READ_BUFFER = Buffer.allocUnsafe(256 << 10);
const body = new NumberedBody(DEFAULT_BODY_SIZE);

export class MqttClient {
  /** Called for each packet that is not an awaited answer, and then at the end of each read. */
  onPacket = () => {};
  onReadEnd = () => {};
  #answer;
  #rest;

  /** The signal drops the socket. */
  static async open(url, clientId, { isClean, keepAliveSeconds = 0, localAddress, signal, onError }) {
    const { hostname: host, port, username, password } = new URL(url);
    const client = new MqttClient();
    const onread = { buffer: READ_BUFFER, callback: (size) => client.#read(size, onError) };
    client.socket = connect({ host, port, localAddress, noDelay: true, onread, signal });
    client.socket
      .on('error', onError)
      .on('end', () => onError(new Error(`${host}:${port} closed a connection`)));
    const flags = (isClean ? 2 : 0) | (username ? 0xc0 : 0);
    const fields = new PacketWriter().binary('MQTT').u8(4).u8(flags).u16(keepAliveSeconds).binary(clientId);
    if (username) fields.binary(username).binary(password);
    assert.equal(
      await client.#request(fields.packet(Packet.connect), Packet.connack),
      0,
      'the login was refused',
    );
    return client;
  }

  async subscribe(filter) {
    const packet = new PacketWriter().u16(1).binary(filter).u8(1).packet(Packet.subscribe);
    assert.equal(await this.#request(packet, Packet.suback), 1, 'QoS 1 was not granted');
  }

  close() {
    this.socket.removeAllListeners('end').end(Buffer.of(Packet.disconnect, 0));
    return new Promise((resolve) => this.socket.on('close', resolve));
  }

  /** Resolves with the answer's last byte. */
  #request(packet, type) {
    this.socket.write(packet);
    return new Promise((resolve) => (this.#answer = { type, resolve }));
  }

  #read(size, onError) {
    const read = READ_BUFFER.subarray(0, size);
    const bytes = this.#rest ? Buffer.concat([this.#rest, read]) : read;
    let at = 0;
    try {
      for (let length; (length = getVarint(bytes, at + 1, bytes.length)) >= 0;) {
        const start = at + 1 + varintSize(length);
        if (start + length > bytes.length) break;
        if (bytes[at] === this.#answer?.type) this.#answer.resolve(bytes[start + length - 1]);
        else this.onPacket(bytes[at], bytes, start, start + length);
        at = start + length;
      }
      this.#rest = at < bytes.length ? Buffer.from(bytes.subarray(at)) : undefined;
      this.onReadEnd();
    } catch (error) {
      onError(error);
    }
  }
}

/** Returns a function that sends as many of the publisher's messages as its window and `limitOf()` allow. */
function publisher(client, topic, limitOf) {
  const template = new PacketWriter()
    .binary(topic)
    .u16(0)
    .bytes(body.blank)
    .packet(Packet.publish | QOS_1);
  let [sent, acked] = [0, 0];
  const send = () => {
    const count = Math.min(limitOf(), acked + MOST_UNACKED) - sent;
    if (count <= 0) return;
    const out = Buffer.allocUnsafe(count * template.length).fill(template);
    for (let end = template.length; end <= out.length; end += template.length, sent++) {
      out.writeUInt16BE(1 + (sent % 0xffff), end - body.size - 2);
      out.writeUInt32BE(sent, end - body.size);
      out.writeUInt32BE(sent, end - SEQUENCE_SIZE);
    }
    client.socket.write(out);
  };
  client.onPacket = (type) => (acked += Number(type === Packet.puback));
  return (client.onReadEnd = send);
}

/** Checks every byte and each publisher's order, and acknowledges each message. A topic ends in its publisher's number. */
function subscriber(client, publishers, onProgress) {
  const expected = new Array(publishers).fill(0);
  const acks = [];
  client.onPacket = (_type, bytes, _start, end) => {
    const idAt = end - body.size - 2;
    const from = 10 * (bytes[idAt - 2] - 0x30) + bytes[idAt - 1] - 0x30;
    if (body.read(bytes, idAt + 2) !== expected[from]++)
      assert.fail(`message ${expected[from] - 1} of publisher ${from} was lost, reordered or damaged`);
    acks.push(Packet.puback, 2, bytes[idAt], bytes[idAt + 1]);
  };
  client.onReadEnd = () => {
    if (acks.length === 0) return;
    client.socket.write(Buffer.from(acks));
    onProgress(acks.length / 4);
    acks.length = 0;
  };
}

/** `count` is the number of deliveries. */
export async function runMqttLoad({ mqtt: shape, mqttUrl, count, pid }, signal) {
  const { publishers, subscribers } = SHAPES[shape];
  const each = Math.ceil(count / subscribers / publishers);
  const total = each * publishers * subscribers;
  const [name, done, ending] = [
    `bench${randomBytes(4).toString('hex')}`,
    new Deferred(),
    new AbortController(),
  ];
  const onError = (error) => done.reject(error);
  const open = (id, isClean) =>
    MqttClient.open(mqttUrl, name + id, { isClean, onError, signal: ending.signal });
  const [received, senders, clients] = [new Array(subscribers).fill(0), [], []];
  let [delivered, limit] = [0, 0];
  const raiseLimit = () => {
    const next = Math.min(each, Math.floor((Math.min(...received) + LEAD) / publishers));
    // Raising it in steps keeps the publishers' writes from shrinking to one message each.
    if (next - limit < LEAD / publishers / 4 && (next < each || limit === each)) return;
    limit = next;
    for (const send of senders) send();
  };
  const work = async () => {
    for (let index = 0; index < subscribers; index++) {
      clients.push(await open(`s${index}`, false));
      await clients.at(-1).subscribe(`${name}/+`);
      subscriber(clients.at(-1), publishers, (more) => {
        received[index] += more;
        if ((delivered += more) === total) done.resolve();
        raiseLimit();
      });
    }
    for (let index = 0; index < publishers; index++) {
      clients.push(await open(`p${index}`, true));
      senders.push(publisher(clients.at(-1), `${name}/${String(index).padStart(2, '0')}`, () => limit));
    }
    const report = await new CostMeter({ pid }).measure(total, () => (raiseLimit(), done.promise));
    await Promise.all(clients.map((client) => client.close()));
    // A clean connection deletes the session.
    for (let index = 0; index < subscribers; index++) await (await open(`s${index}`, true)).close();
    return report;
  };
  setMaxListeners(0, ending.signal);
  signal.addEventListener('abort', () => done.reject(signal.reason), { signal: ending.signal });
  const working = work();
  return Promise.race([working, done.promise.then(() => working)]).finally(() => ending.abort());
}
