import assert from 'node:assert/strict';
import { test } from 'node:test';
import { parameterKey } from '../../src/broker/policies/federation.ts';
import { tableOf } from '../../src/message/field-table.ts';
import { publish } from '../support/amqp.ts';
import { temporaryDirectory } from '../support/serve.ts';
import { openBroker, untilDepth } from './scene.ts';

test('a queue and a shovel that were stored with more than the API takes still open and run', async (t) => {
  const dataDir = temporaryDirectory();
  const large = { padding: 'x'.repeat(1 << 20) };
  const { server, vhost } = await openBroker(t, { dataDir });
  await server.broker
    .openSession(server.broker.logins.resume({ user: 'guest', method: 'password' }), '/')
    .declareQueue({
      name: 'b',
      durable: true,
      exclusive: false,
      autoDelete: false,
      arguments: tableOf(large),
    });
  const value = {
    'src-uri': 'amqp://',
    'src-queue': 'a',
    'dest-uri': 'amqp://',
    'dest-queue': 'b',
    'dest-queue-args': large,
  };
  vhost.parameters.set(parameterKey('shovel', 's'), { component: 'shovel', name: 's', value, user: 'guest' });
  await server.close();

  const second = await openBroker(t, { dataDir });
  await second.channel.assertQueue('a');
  await publish(second.channel, '', 'a', ['moved']);
  await untilDepth(second.channel, 'b', 1);
  assert.equal((await second.api.get('/queues/%2F/b')).arguments.padding, large.padding);
  await second.server.close();
});
