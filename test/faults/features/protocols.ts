// What rests on a protocol's own promises, and on one protocol's messages reaching another.
import assert from 'node:assert/strict';
import { range, until } from '../../support/amqp.ts';
import { extract } from '../../support/doors/door.ts';
import { DOOR_NAMES, DOORS, SESSION_QUEUE, STREAM_READERS } from '../../support/doors/index.ts';
import { LASTING, RawMqtt } from '../../support/raw-mqtt.ts';
import { onlyArchived } from '../evidence.ts';
import { bodyOf, idOf, Ledger } from '../ledger.ts';
import { ARCHIVED_STREAM, payloads } from '../rig.ts';

/** More than a reader is ever owed. */
const PREFETCH = 30_000;

const nameOf = ({ headers, body }) => `${headers.door} ${idOf(body)}`;

/** Lets every call end before the first failure is thrown, so that none goes on into the next start. */
async function allEnded(promises) {
  await Promise.allSettled(promises);
  return Promise.all(promises);
}

/** A consumer that the broker remembers, and that answers a log's messages in order. */
class Reader {
  /** How many messages it has answered, and how many of those answers must be durable. */
  answered = 0;
  durable = 0;
  /** The deliveries of this connection, the first of which is at the offset `#first`. */
  #deliveries = [];
  #first = 0;

  constructor(door, queue, all, verdict = 'ack') {
    Object.assign(this, { door, queue, all, verdict });
  }

  /** The log must have all that was delivered, and the reader must be sent all that it had not answered. */
  async resume(rig, log) {
    const names = log.map(nameOf);
    const had = this.#deliveries.map(nameOf);
    assert.deepEqual(names.slice(this.#first, this.#first + had.length), had, `delivered by ${this.door}`);
    this.client = await rig.door(this.door);
    await this.client.consume(this.queue, PREFETCH, this.all);
    this.#deliveries = await this.client.take(1);
    this.#first = names.indexOf(nameOf(this.#deliveries[0]));
    const bounds = `${this.durable} to ${this.answered}`;
    assert.ok(
      this.#first >= this.durable && this.#first <= this.answered,
      `${this.door} resumes at ${this.#first}, not ${bounds}`,
    );
    this.#deliveries.push(...(await this.client.take(log.length - this.#first - 1)));
    assert.deepEqual(this.#deliveries.map(nameOf), names.slice(this.#first), `owed to ${this.door}`);
    this.answered = this.durable = this.#first;
    return this.#deliveries;
  }

  async answer(most = Infinity) {
    this.#deliveries.push(...(await this.client.received()));
    for (const delivery of this.#deliveries.slice(this.answered - this.#first).slice(0, most)) {
      this.answered++;
      await delivery.answer(this.verdict);
    }
    await this.client.sync();
  }
}

/** All six protocols publish to an archived stream at once, and all six consume it. */
export function everyPair(evidence) {
  const stream = 'crossing';
  const ledgers = Object.fromEntries(DOOR_NAMES.map((door) => [door, new Ledger()]));
  const subscription = (name) => ({ 'x-subscription': name, 'x-stream-offset': 'first' });
  const toMqtt = { 'x-dead-letter-exchange': 'amq.topic', 'x-dead-letter-routing-key': 'forwarded' };
  // MQTT reads only `amq.topic`, so the stream's messages reach it as dead letters.
  const forwarder = new Reader('amqp', stream, { ...subscription('forwarder'), ...toMqtt }, 'reject');
  const readers = DOOR_NAMES.map(
    (door) => new Reader(door, door === 'mqtt' ? SESSION_QUEUE : stream, subscription(door)),
  );
  const publishers = {};
  let [log, starts] = [[], 0];

  const connect = async (rig) => {
    for (const door of DOOR_NAMES) publishers[door] = await rig.door(door);
  };
  const publish = (door, count, batch) =>
    ledgers[door].add(count, async (bodies) => {
      const messages = bodies.map((body) => ({
        body,
        key: stream,
        headers: { door, batch: batch ?? 'none' },
      }));
      assert.ok((await publishers[door].send({ stream }, messages, { batch })).every(Boolean));
    });

  /** Each protocol has its turn to read the whole stream, most of which is in the archive. */
  async function readAll(rig, door) {
    const isArchived = onlyArchived(rig, stream);
    const client = await rig.door(door);
    await client.consume(stream, PREFETCH, { 'x-stream-offset': 'first' });
    const all = await client.take((await rig.http('GET', `queues/%2F/${stream}`)).messages);
    await client.close();
    for (const { headers } of all.filter((_, offset) => isArchived(offset))) {
      evidence.note(`archive to ${door}`);
      if (headers.batch !== 'none') evidence.note(`${headers.door} ${headers.batch} from the archive`);
    }
    return all;
  }

  return {
    async declare(channel, rig) {
      await channel.assertQueue(stream, ARCHIVED_STREAM);
      await channel.bindQueue(stream, 'amq.topic', stream);
      await (await rig.door('mqtt')).subscribe('forwarded');
      await connect(rig);
      for (const door of DOOR_NAMES)
        for (const batch of [undefined, ...DOORS[door].batches]) await publish(door, 2, batch);
    },
    begin: (_rig, _channel, random) => async () => {
      // An answer is durable once a later message to the same journal has been confirmed.
      const answered = readers.map((reader) => reader.answered);
      const sends = DOOR_NAMES.map((door) =>
        publish(door, 1 + random.below(3), random.pick([undefined, ...DOORS[door].batches])),
      );
      await allEnded(sends);
      readers.forEach((reader, index) => (reader.durable = answered[index]));
      await allEnded([forwarder, ...readers].map((reader) => reader.answer(random.below(60))));
    },
    async verify(rig) {
      await connect(rig);
      // Every reader is then owed a message, which shows where it resumes.
      await publish('amqp', 1);
      const before = log;
      log = await readAll(rig, STREAM_READERS[starts++ % STREAM_READERS.length]);
      assert.deepEqual(log.slice(0, before.length).map(nameOf), before.map(nameOf));
      for (const door of DOOR_NAMES)
        ledgers[door].verify(log.filter(({ headers }) => headers.door === door).map(({ body }) => body));
      await forwarder.resume(rig, log);
      await forwarder.answer();
      await allEnded(
        readers.map(async (reader) => {
          for (const { headers } of await reader.resume(rig, log))
            evidence.note(`${headers.door} to ${reader.door}`);
          await reader.answer(log.length - reader.answered - 1);
        }),
      );
    },
  };
}

/** A named publisher of the stream protocol sends again whatever had no confirm, in sub-entry batches or not. */
export function deduplicatedStream() {
  const target = { stream: 'receipts', producer: 'till' };
  /** A message's number is its publishing id, less one. */
  const sends = [];
  let [next, confirmed, publisher] = [0, 0, undefined];
  const sendFrom = async (first) => {
    for (const { ids, batch } of sends.slice(first)) {
      const messages = ids.map((id) => ({ body: bodyOf(id) }));
      await publisher.send(target, messages, { batch, sequence: ids[0] + 1 });
    }
    confirmed = sends.length;
  };
  return {
    declare: (channel) => channel.assertQueue(target.stream, ARCHIVED_STREAM),
    begin: (_rig, _channel, random) => () => {
      const batch = random.pick([undefined, ...DOORS.stream.batches]);
      return sendFrom(sends.push({ ids: range(1 + random.below(3), () => next++), batch }) - 1);
    },
    async verify(rig) {
      publisher = await rig.door('stream');
      await sendFrom(Math.max(0, confirmed - 1));
      assert.deepEqual(payloads(await rig.browse(target.stream)).map(idOf), range(next));
    },
  };
}

/** With QoS 2 and a persistent session at each end, the subscriber gets each message once, in order. */
export function mqttExactlyOnce() {
  const topic = 'meter';
  /** The publisher's unfinished exchange, which is at its PUBLISH or its PUBREL. */
  let unfinished;
  /** The packet ids that the subscriber has taken, and that have had no PUBREL. */
  const taken = new Set();
  let [sent, received, publisher, subscriber] = [0, 0, undefined, undefined];

  async function finishPublishing(dup) {
    const { messageId, payload } = unfinished;
    if (!unfinished.isReceived) {
      publisher.send('publish', { topic, payload, qos: 2, messageId, dup });
      assert.equal((await publisher.next('pubrec')).reasonCode ?? 0, 0);
      unfinished.isReceived = true;
    }
    publisher.send('pubrel', { messageId });
    await publisher.next('pubcomp');
    unfinished = undefined;
  }

  function receive() {
    for (const { cmd, messageId, payload } of extract(subscriber.inbox, (each) =>
      each.cmd.startsWith('pub'),
    )) {
      if (cmd === 'pubrel') taken.delete(messageId);
      else if (!taken.has(messageId)) {
        assert.equal(idOf(payload), received++, 'the next message of QoS 2');
        taken.add(messageId);
      }
      subscriber.send(cmd === 'pubrel' ? 'pubcomp' : 'pubrec', { messageId });
    }
  }

  const connect = (rig, clientId) => RawMqtt.open(rig.t, rig.mqttUrl, clientId, LASTING);
  return {
    async declare(_channel, rig) {
      await (await connect(rig, 'display')).subscribe(topic, { qos: 2 });
    },
    begin: (_rig, _channel, random) => async () => {
      // Few packet ids, so that one which the broker wrongly remembers is soon used again.
      unfinished = { messageId: 1 + random.below(3), payload: bodyOf(sent++) };
      await finishPublishing(false);
      receive();
      await subscriber.ping();
    },
    async verify(rig) {
      [publisher, subscriber] = [await connect(rig, 'sensor'), await connect(rig, 'display')];
      if (unfinished) await finishPublishing(true);
      await until(() => (receive(), received === sent && taken.size === 0), 30_000);
    },
  };
}
