// Whole connections to a live broker, while an AMQP consumer reads all that they manage to store.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { browse } from '../../src/delivery/reading/browse.ts';
import { ServerError } from '../../src/protocols/pulsar/door/errors.ts';
import { ByteWriter } from '../../src/support/bytes/byte-writer.ts';
import { consume, range, until } from '../support/amqp.ts';
import { frame } from '../support/raw-pulsar.ts';
import { basic, Site } from '../support/site.ts';
import { addBystanders, checkRestarts } from './bystander.ts';
import { mutate, mutateOneIn, some } from './mutate.ts';
import * as inputs from './pulsar-inputs.ts';

const USUAL_COMMANDS = [
  ...range(10, () => 'send'),
  ...'subscribe subscribe subscribe flow flow flow ack ack ack redeliver seek lastId consumerStats'.split(
    ' ',
  ),
  ...'producer unsubscribe closeConsumer partitions lookup topics getSchema addSchema newTransaction'.split(
    ' ',
  ),
];
const PRODUCER = 1000;

export async function conversations(random, t) {
  const site = await Site.open(t);
  const checkBystanders = await addBystanders(site);
  const channel = await site.channel();
  await channel.assertQueue('t', { arguments: { 'x-queue-type': 'stream' } });
  await channel.prefetch(60_000);
  const reader = await consume(channel, 't');
  const { log } = site.vhost.queues.get('t');
  const answers = [];
  for (const talk of [spoilLogin, converse, converse, converse]) {
    const client = await site.pulsar(talk === spoilLogin ? false : {});
    await talk(random, client, log.id);
    client.socket.end();
    await until(() => client.isClosed);
    assert.deepEqual(
      client.inbox.filter(({ error }) => error === ServerError.unknown),
      [],
    );
    answers.push(...client.inbox.map(({ command }) => command));
    await checkBystanders();
  }
  // Chunks reach the reader joined, or never if their message is unfinished.
  const wanted = [];
  await browse(log, 0, ({ chunk }, offset) => chunk !== undefined || wanted.push(offset) < 50_000);
  await until(() => {
    const offsets = new Set(reader.messages.map(({ properties }) => properties.headers['x-stream-offset']));
    return wanted.every((offset) => offsets.has(offset));
  });
  await checkRestarts(site);
  return [...new Set(answers)];
}

function spoilLogin(random, client) {
  const [, body] = inputs.command(random, 'connect');
  const login = random.pick([basic('guest'), { authMethod: 'token' }, {}]);
  client.socket.write(mutateOneIn(random, 2, frame('connect', { ...body, ...login })));
}

async function converse(random, client, ledger) {
  client.send('producer', { topic: 't', producerId: PRODUCER, requestId: 0 });
  for (let round = 0; round < 20 && !client.isClosed; round++) {
    for (const bytes of some(random, 10, () => step(random, ledger))) client.socket.write(bytes);
    client.send('ping', {});
    const pongs = () => client.inbox.filter(({ command }) => command === 'pong').length;
    while (pongs() <= round && !client.isClosed) await nextEvent(client.socket);
  }
  client.socket.write(mutate(random, step(random, ledger)));
}

async function nextEvent(socket) {
  const stop = new AbortController();
  await Promise.race(['data', 'close'].map((name) => once(socket, name, stop).catch(() => {})));
  stop.abort();
}

function step(random, ledger) {
  const [name, body] = inputs.command(random, random.oneIn(200) ? undefined : random.pick(USUAL_COMMANDS));
  for (const id of [body.messageId, body.startId, ...(body.messageIds ?? [])])
    if (id && !random.oneIn(8))
      Object.assign(id, { ledger, ...(random.oneIn(2) && { entry: random.below(60) }) });
  if (body.schema) body.schema = inputs.schema(random);
  const whole =
    name === 'send'
      ? frame(name, { ...body, producerId: PRODUCER }, inputs.entry(random, 60))
      : frame(name, body);
  return new ByteWriter().longBytes(mutateOneIn(random, 200, whole.subarray(4))).view();
}
