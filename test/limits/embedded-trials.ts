// The rows marked †, which a real process would need too many sockets, too much memory or too long to reach. Each is
// tried on a broker in this process, with a manual clock or with the limit lowered. These trials are given the test.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { connect } from 'node:net';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { hashPassword } from '../../src/broker/access/passwords.ts';
import { CAPACITY } from '../../src/broker/limits.ts';
import { isRunning, openBroker } from '../links/scene.ts';
import { connect as connectAmqp, publish, range, until } from '../support/amqp.ts';
import { useCheapScrypt } from '../support/cheap-scrypt.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { entryOf } from '../support/raw-pulsar.ts';
import { Site } from '../support/site.ts';
import { refusalOf } from './capped-broker.ts';

const LOWERED = 3;

/** The settings of a broker that has one limit lowered. The limit's default must be the documented value. */
function lowering(name, documented) {
  assert.equal(CAPACITY[name], documented);
  return { capacity: { [name]: LOWERED } };
}

/** A socket that sends nothing. */
async function openSocket(t, url) {
  const socket = connect(Number(new URL(url).port), '127.0.0.1').on('error', () => {});
  t.after(() => socket.destroy());
  await once(socket.resume(), 'connect');
  return socket;
}

export const EMBEDDED_TRIALS = {
  async 'Open transactions †'(t, most, ofUser) {
    assert.deepEqual([CAPACITY.transactions, CAPACITY.transactionsOfUser], [most, ofUser]);
    const site = await Site.open(t, { capacity: { transactions: 3, transactionsOfUser: 2 } });
    const [own, other] = [await site.pulsar(), await site.pulsar(site.addUser('other'))];
    const [first] = await Promise.all([own.transaction(), own.transaction()]);
    const refusals = [await refusalOf(own.transaction())];
    await other.transaction();
    refusals.push(await refusalOf(other.transaction()));
    await first.abort();
    await own.transaction();
    return refusals;
  },

  async "A transaction's size †"(t, most) {
    assert.equal(CAPACITY.transactionBytes, most);
    const client = await (await Site.open(t, { capacity: { transactionBytes: 3000 } })).pulsar();
    const [producer, { send, commit }] = [await client.producer('t'), await client.transaction()];
    const large = entryOf('x'.repeat(1000));
    for (const _ of range(2)) assert.equal((await send(producer, large)).command, 'sendReceipt');
    return [(await send(producer, large)).message, await refusalOf(commit())];
  },

  async 'Sends and acks of all open transactions †'(t, most) {
    const client = await (await Site.open(t, lowering('transactionOperations', most))).pulsar();
    const producer = await client.producer('t');
    const answers = [];
    for (const _ of range(LOWERED + 1))
      answers.push(await (await client.transaction()).send(producer, entryOf('m')));
    assert.equal(answers.filter(({ command }) => command === 'sendReceipt').length, LOWERED);
    return answers.at(-1).message;
  },

  async 'Connections †'(t, most) {
    const site = await Site.open(t, lowering('connectionsPerPort', most));
    const connections = await Promise.all(range(LOWERED, () => site.amqp()));
    const health = await site.admin('GET', '/api/health/checks/below-node-connection-limit', {
      user: 'guest',
    });
    assert.deepEqual([health.status, health.body.limit], [503, LOWERED]);
    await Promise.all(range(LOWERED, () => site.pulsar()));
    for (const url of [site.server.pulsarUrl, site.server.amqpUrl]) {
      const refused = await openSocket(t, url);
      await until(() => refused.closed, 5000);
    }
    assert.match(site.log.join(), /refused a connection over the limit/);
    await connections[0].close();
    await until(() => site.amqp().catch(() => false));
  },

  async 'Connections that have not logged in †'(t, most) {
    const site = await Site.open(t, lowering('notLoggedIn', most));
    const { amqpUrl, pulsarUrl, httpUrl } = site.server;
    const loggedIn = await site.channel();
    const idle = [];
    for (const url of [pulsarUrl, httpUrl, amqpUrl]) {
      idle.push(await openSocket(t, url));
      // The broker has accepted the socket by the time that it answers.
      await loggedIn.checkExchange('amq.direct');
    }
    const closed = () => idle.map((socket) => socket.closed);
    assert.deepEqual(closed(), [false, false, false]);
    await connectAmqp(t, amqpUrl);
    await until(() => idle[0].closed, 5000);
    await loggedIn.checkExchange('amq.direct');
    assert.deepEqual(closed(), [true, false, false]);
  },

  async 'Logins that wait for a password check †'(t, mostPerAddress, most) {
    let gate = Promise.resolve();
    let running = 0;
    useCheapScrypt(t, () => (running++, gate));
    const password = await hashPassword('shared');
    const site = await Site.open(t, { inMemory: true });
    const waiting = [];
    let users = 0;
    const logInFrom = (host) => {
      const user = site.addUser(`user-${++users}`, { password });
      return site.broker.logins.logIn(
        { user, password: 'shared' },
        { address: `192.0.2.${host}`, isLoopback: false },
      );
    };
    const queueFrom = async (host, count) => {
      waiting.push(...range(count, () => logInFrom(host)));
      await nextTurn();
    };
    let openGate;
    gate = new Promise((resolve) => (openGate = resolve));
    running = 0;
    const told = [];
    try {
      await queueFrom(0, mostPerAddress);
      // The first few are being checked, and so do not count as waiting.
      await queueFrom(0, running);
      told.push(await refusalOf(logInFrom(0)));
      for (let host = 1; waiting.length - running < most; host++) await queueFrom(host, mostPerAddress / 2);
      told.push(await refusalOf(logInFrom(1)));
      await queueFrom(255, 1);
      told.push(await refusalOf(logInFrom(255)));
    } finally {
      openGate();
    }
    await Promise.all(waiting);
    return told;
  },

  async 'Running shovel and federation links †'(t, most) {
    const { api, shovel } = await openBroker(t, {}, lowering('links', most));
    const untilRunning = (count) =>
      until(async () => {
        const links = await api.get('/shovels');
        return (
          links.filter(isRunning).length === count &&
          links.every(({ state }) => state !== 'starting') &&
          links
        );
      });
    const add = (index) => shovel({ 'src-queue': `from-${index}`, 'dest-queue': 'to' }, `s${index}`);
    for (const index of range(LOWERED)) await add(index);
    await untilRunning(LOWERED);
    await add(LOWERED);
    const extra = (await untilRunning(LOWERED)).find(({ name }) => name === `s${LOWERED}`);
    assert.equal(extra.state, 'terminated');
    await api.delete('/parameters/shovel/%2F/s0');
    await until(async () => (await api.get('/shovels')).every(isRunning));
    return extra.reason;
  },

  async 'Bindings †'(t, most) {
    const { api, channel } = await openBroker(t, {}, lowering('bindings', most));
    await channel.assertQueue('q');
    const bind = (key) => channel.bindQueue('q', 'amq.topic', key);
    for (const key of range(LOWERED, String)) await bind(key);
    // A binding that exists takes no more room.
    await bind('0');
    const binding = { vhost: '/', source: 'amq.topic', destination: 'q', destination_type: 'queue' };
    const imported = await api.send('POST', '/keyway/definitions', {
      bindings: [{ ...binding, routing_key: 'new' }],
    });
    return [JSON.stringify(imported.body), await refusalOf(bind('new'))];
  },

  async 'Time for a dry run †'(t, readingMs, answerMs) {
    const clock = new ManualClock();
    const { api, channel } = await openBroker(t, {}, { clock });
    await channel.assertQueue('q');
    // Reading this backlog takes several turns of the event loop.
    await publish(channel, '', 'q', range(50_000, String));
    const dryRunTaking = (ms) => {
      clock.after = (delayMs, task) => {
        if (delayMs === answerMs) setImmediate(() => clock.advance(ms));
        return ManualClock.prototype.after.call(clock, delayMs, task);
      };
      return api.send('PUT', '/keyway/policies/%2F/p/dry-run', {
        pattern: 'q',
        definition: { 'message-ttl': 0 },
      });
    };
    const counts = async (ms) => (await dryRunTaking(ms)).body.losses.map(({ messages }) => messages);
    assert.deepEqual(await counts(readingMs), [50_000]);
    assert.deepEqual(await counts(readingMs + 1), [undefined]);
    assert.deepEqual(await counts(answerMs - 1), [undefined]);
    return (await dryRunTaking(answerMs)).status;
  },
};
