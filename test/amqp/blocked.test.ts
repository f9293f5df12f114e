// A publisher that awaits a confirm sends nothing more, and must hear of an alarm all the same.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { test } from 'node:test';
import { CUT_OFF } from '../../src/broker/cluster/availability.ts';
import { Deferred } from '../../src/support/async/deferred.ts';
import { openChannel, publish, until } from '../support/amqp.ts';
import { RawConnection } from '../support/raw-amqp.ts';
import { Site } from '../support/site.ts';

test('a full disk holds up a confirm', async (t) => {
  const site = await Site.open(t);
  const [connection, idle] = [await site.amqp(), await site.amqp()];
  const channel = await openChannel(connection);
  await channel.assertQueue('orders');
  idle.on('blocked', () => assert.fail('a client that does not publish was told'));
  site.disk.capacity = 0;
  const confirmed = publish(channel, '', 'orders', ['payment']);
  assert.deepEqual(await once(connection, 'blocked'), ['low on disk']);
  site.disk.capacity = Infinity;
  await Promise.all([once(connection, 'unblocked'), confirmed]);
});

for (const [select, answer] of [
  ['confirm.select', 'basic.ack'],
  ['tx.select', 'tx.commit-ok'],
]) {
  test(`a lapsed lease holds up ${answer}, but not the notice`, async (t) => {
    const site = await Site.open(t);
    const connection = await new RawConnection(t, site.server.amqpUrl).open({
      capabilities: { 'connection.blocked': true },
    });
    const channel = await connection.openChannel();
    await channel.call('queue.declare', { queue: 'orders', durable: true });
    await channel.call(select);
    const { cluster } = site.broker;
    const renewal = new Deferred();
    cluster.leaseRenewal = renewal.promise;
    channel.publish({ routingKey: 'orders' }, 'payment');
    if (select === 'tx.select') channel.send('tx.commit');
    const queue = site.vhost.queues.get('orders');
    await until(() => queue.messageCount === 1);
    await queue.log.store.synced();

    cluster.blockedReason = CUT_OFF;
    assert.equal((await connection.take('connection.blocked')).reason, CUT_OFF);
    assert.deepEqual(channel.inbox, []);
    cluster.leaseRenewal = cluster.blockedReason = undefined;
    renewal.resolve();
    await Promise.all([channel.take(answer), connection.take('connection.unblocked')]);
  });
}
