import assert from 'node:assert/strict';
import { test } from 'node:test';
import { TopicName } from '../../src/broker/topics/topic-name.ts';
import { Site } from '../support/site.ts';

const TOPIC = TopicName.parse('orders');

/** Registers a schema of each type at the same moment, as producers on several connections may. */
async function registerTogether(t, types) {
  const site = await Site.open(t);
  const { schemas } = site.vhost.topics;
  const register = (type) => schemas.register(TOPIC, { name: 'orders', type, data: '', properties: {} }, 0);
  const outcomes = await Promise.all(types.map((type) => register(type).catch(({ refusal }) => refusal)));
  return { outcomes, history: schemas.historyOf(TOPIC).map(({ type }) => type) };
}

test('a new schema that several clients register at once gets one version', async (t) => {
  assert.deepEqual(await registerTogether(t, ['STRING', 'STRING', 'STRING']), {
    outcomes: [0, 0, 0],
    history: ['STRING'],
  });
});

test('of two incompatible schemas that are registered at once, one is refused', async (t) => {
  assert.deepEqual(await registerTogether(t, ['STRING', 'INT32']), {
    outcomes: [0, 'incompatible-schema'],
    history: ['STRING'],
  });
});
