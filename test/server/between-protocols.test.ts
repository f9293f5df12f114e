// A message goes in by each protocol and out by each. What arrives must be what the docs of the two protocols say.
import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { GUESTS, PROTOCOLS } from '../../src/server/protocols.ts';
import { DOOR_NAMES, DOORS, EVERY_PORT, SESSION_QUEUE } from '../support/doors/index.ts';
import { Site } from '../support/site.ts';

const site = await Site.open({ after }, { inMemory: true, ...EVERY_PORT });

const BODY = Buffer.from([0, 1, 10, 13, 200, 255]);
const NOTE = 'é b';
const PROPERTIES = { contentType: 'image/png', correlationId: 'c-1', messageId: 'm-1' };
const ALL = Object.keys(PROPERTIES);
/** The properties of the protocols that do not have them all. */
const SENDS = { pulsar: [], mqtt: ['contentType', 'correlationId'] };
const RECEIVES = { mqtt: SENDS.mqtt };

const open = (t, door) => DOORS[door].open(t, site.server);

async function receive(t, door, queue, more) {
  const client = await open(t, door);
  await client.consume(queue, 1, { 'x-stream-offset': 'first', ...more });
  return { client, delivery: (await client.take(1))[0] };
}

test('every protocol takes part', () => {
  assert.deepEqual(DOOR_NAMES.toSorted(), [...PROTOCOLS, ...GUESTS].map(({ name }) => name).sort());
});

for (const from of DOOR_NAMES) {
  test(`in by ${from}`, async (t) => {
    const stream = `from-${from}`;
    const key = from === 'stream' ? stream : `${from}.paid`;
    const channel = await site.channel();
    await channel.assertQueue(stream, { arguments: { 'x-queue-type': 'stream' } });
    if (DOORS[from].routes) await channel.bindQueue(stream, 'amq.topic', key);
    await (await open(t, 'mqtt')).subscribe(key);
    await (
      await open(t, from)
    ).send({ stream }, [{ body: BODY, key, headers: { note: NOTE }, ...PROPERTIES }]);
    // MQTT reads only `amq.topic`, which the messages of the protocols that do not route reach as dead letters.
    if (!DOORS[from].routes) {
      const forwarding = { 'x-subscription': 'to-mqtt', 'x-dead-letter-exchange': 'amq.topic' };
      (await receive(t, 'amqp', stream, forwarding)).delivery.answer('reject');
    }
    for (const to of DOOR_NAMES) {
      await t.test(`out by ${to}`, async () => {
        const { client, delivery } = await receive(t, to, to === 'mqtt' ? SESSION_QUEUE : stream);
        await delivery.answer('ack');
        await client.close();
        assert.deepEqual([delivery.body, delivery.headers.note], [BODY, NOTE]);
        // A stream client's message comes back as the same bytes, which have no key.
        assert.equal(delivery.key, from === 'stream' && to === 'stream' ? undefined : key);
        for (const name of ALL) {
          const crosses = (SENDS[from] ?? ALL).includes(name) && (RECEIVES[to] ?? ALL).includes(name);
          assert.equal(delivery[name], crosses ? PROPERTIES[name] : undefined, name);
        }
      });
    }
  });
}
