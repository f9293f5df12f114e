import assert from 'node:assert/strict';
import { ackSetOf } from '../../../src/protocols/pulsar/format/ack-sets.ts';
import { range, until } from '../../support/amqp.ts';
import { batchOf, entryOf } from '../../support/raw-pulsar.ts';
import { Ledger } from '../ledger.ts';
import { ARCHIVED_STREAM, payloads, QUORUM } from '../rig.ts';

const TOPICS = '/admin/v2/persistent/public/default';
const OUTPUTS = ['debits', 'credits'];
const DAY_MS = 86_400_000;

/** Each message of an entry, with the id that acks that message alone. */
const messagesOf = ({ bodies, messageId }) =>
  bodies.map((body, index) => {
    const others = range(bodies.length).filter((each) => each !== index);
    return {
      body,
      messageId: { ...messageId, ackSet: others.length > 0 ? ackSetOf(others, bodies.length) : [] },
    };
  });

/**
 * A loop that consumes, transforms and produces, with several transactions open at a time. Each input must be either
 * unacked, or once in both outputs.
 */
export function exactlyOnce(evidence) {
  const inputs = new Ledger();
  /** The transactions whose every send and ack was answered, and whose end was not. */
  const prepared = new Set();
  const committed = new Set();
  let transactions = 0;
  const subscribe = (client) => client.consumer('transfers', { type: 'Shared', permits: 100_000 });
  const end = async (client, transaction) => {
    const { commit, abort } = client.resume(transaction.id);
    await (transaction.commits ? commit() : abort());
    prepared.delete(transaction);
    evidence.note(`${transaction.commits ? 'commit' : 'abort'} by pulsar`);
    for (const body of transaction.commits ? transaction.bodies : []) committed.add(body);
  };
  const attach = async (rig) => {
    const client = await rig.pulsar();
    const [source, ...sinks] = await Promise.all(
      ['transfers', ...OUTPUTS].map((topic) => client.producer(topic)),
    );
    return { client, source, sinks, consumer: await subscribe(client), received: [] };
  };
  return {
    async declare(_channel, rig) {
      for (const topic of ['transfers', ...OUTPUTS]) await rig.http('PUT', `${TOPICS}/${topic}`);
      await rig.http('PUT', `${TOPICS}/transfers/subscription/sub`);
      await rig.http('PUT', 'policies/%2F/credits', {
        pattern: '^credits$',
        definition: { 'local-max-bytes': 0 },
      });
    },
    begin(rig, _channel, random) {
      let attached;
      return async () => {
        const { client, source, sinks, consumer, received } = (attached ??= await attach(rig));
        await inputs.add(1 + random.below(3), async (all) =>
          assert.equal((await source.send(batchOf(all.map((body) => ['key', body])))).command, 'sendReceipt'),
        );
        received.push(...(await consumer.take(consumer.waiting().length)).flatMap(messagesOf));
        const [messages, commits] = [received.splice(0, 1 + random.below(6)), ++transactions % 4 !== 0];
        const { id, send, ack } = await client.transaction(DAY_MS);
        await ack(consumer, messages);
        for (const { body } of messages)
          for (const answer of await Promise.all(
            sinks.map((sink) => send(sink, entryOf(commits ? body : 'aborted'))),
          ))
            assert.equal(answer.command, 'sendReceipt');
        prepared.add({ id, commits, bodies: messages.map(({ body }) => body) });
        for (const transaction of prepared) if (random.oneIn(2)) await end(client, transaction);
      };
    },
    async verify(rig) {
      const client = await rig.pulsar();
      const list = () => rig.http('GET', 'keyway/transactions');
      for (const transaction of prepared) await end(client, transaction);
      for (const { id } of await list()) await rig.http('DELETE', `keyway/transactions/${id}`);
      await until(async () => (await list()).length === 0);

      const [debits, credits] = await Promise.all(
        OUTPUTS.map(async (topic) => payloads(await rig.browse(topic))),
      );
      assert.deepEqual(debits, credits, 'a transaction was divided');
      assert.deepEqual(new Set(debits), committed, 'the outputs are not the commits');
      const [consumer, unacked] = [await subscribe(client), []];
      for (const count = await consumer.backlog(); unacked.length < count;)
        unacked.push(...(await consumer.take(1))[0].bodies);
      await consumer.close();
      inputs.verify([...debits, ...unacked], { inOrder: false });
    },
  };
}

export const amqpTransactions = (evidence) => passingOn('amqp', evidence);
export const stompTransactions = (evidence) => passingOn('stomp', evidence);

/** Each input must be either in its queue, or once in both a queue and an archived stream. */
function passingOn(door, evidence) {
  const inputs = new Ledger();
  const [input, ...outputs] = ['orders', 'charges', 'journal'].map((name) => `${door}-${name}`);
  const committed = new Set();
  let [client, received, transactions] = [undefined, [], 0];
  return {
    async declare(channel) {
      await channel.assertQueue(input, { arguments: { ...QUORUM.arguments, 'x-delivery-limit': -1 } });
      await channel.assertQueue(outputs[0]);
      await channel.assertQueue(outputs[1], ARCHIVED_STREAM);
      for (const name of outputs) await channel.bindQueue(name, 'amq.topic', name);
    },
    begin: (_rig, channel, random) => async () => {
      await inputs.publish(channel, '', input, 1 + random.below(3));
      received.push(...(await client.take(1)), ...(await client.received()));
      const commits = ++transactions % 3 !== 0;
      const messages = received.slice(0, 1 + random.below(6));
      await client.begin();
      for (const { body, answer } of messages) {
        answer('ack');
        await client.send(
          {},
          outputs.map((key) => ({ key, body: commits ? body : 'aborted' })),
        );
      }
      if (commits) {
        assert.ok(await client.commit());
        for (const { body } of received.splice(0, messages.length)) committed.add(String(body));
      } else await client.abort();
      evidence.note(`${commits ? 'commit' : 'abort'} by ${door}`);
    },
    async verify(rig) {
      const [waiting, charges, journal] = await Promise.all(
        [input, ...outputs].map(async (name) => payloads(await rig.browse(name))),
      );
      assert.deepEqual(charges, journal, 'a transaction was divided');
      assert.deepEqual(new Set([...charges, ...committed]), new Set(charges), 'a commit is lost');
      inputs.verify([...charges, ...waiting]);
      client = await rig.door(door);
      // An AMQP delivery is acked on its own channel, which must be transactional by then.
      if (door === 'amqp') await client.begin();
      await client.consume(input, 1000);
      received = [];
    },
  };
}
