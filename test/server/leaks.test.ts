// What `npm run soak` has found.
import { test } from 'node:test';
import { Server } from '../../src/server/server.ts';
import { embeddedDefaults } from '../../src/server/settings.ts';
import { collectGarbage } from '../../src/support/collect-garbage.ts';
import { connect, openChannel, publish, until } from '../support/amqp.ts';
import { ManualClock } from '../support/manual-clock.ts';

test('a deleted queue leaves memory, although it shared a route with a queue that stays', async (t) => {
  const clock = new ManualClock();
  const server = await Server.start(embeddedDefaults(), { clock });
  t.after(() => server.close());
  const channel = await openChannel(await connect(t, server.amqpUrl));
  for (const [queue, pattern] of Object.entries({ stays: '#', goes: 'order.*' })) {
    await channel.assertQueue(queue);
    await channel.bindQueue(queue, 'amq.topic', pattern);
  }
  await publish(channel, 'amq.topic', 'order.paid', ['shared']);
  const deleted = new WeakRef(server.broker.vhosts.get('/').queues.get('goes'));
  await channel.deleteQueue('goes');
  await clock.pass(10_000);
  await until(() => {
    collectGarbage();
    return deleted.deref() === undefined;
  });
});
