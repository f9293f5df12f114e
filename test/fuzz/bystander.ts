import assert from 'node:assert/strict';
import { bodies, consume, publish } from '../support/amqp.ts';
import { entryOf } from '../support/raw-pulsar.ts';

/** Well-behaved clients of both protocols. The result checks that they are unharmed, and that the broker met no fault. */
export async function addBystanders(site) {
  const channel = await site.channel();
  await channel.assertQueue('bystander');
  const consumer = await consume(channel, 'bystander', { noAck: true });
  const producer = await (await site.pulsar()).producer('bystanding');
  let round = 0;
  return async () => {
    const body = `round ${++round}`;
    await publish(channel, '', 'bystander', [body]);
    assert.deepEqual(bodies(await consumer.take(1)), [body]);
    assert.equal((await producer.send(entryOf(body))).command, 'sendReceipt');
    assert.deepEqual(
      site.log.filter((line) => /INTERNAL_ERROR|\\n {4}at /.test(line)),
      [],
    );
  };
}

/** Whatever was accepted must be readable at the next start, from the journal and then from a checkpoint. */
export async function checkRestarts(site) {
  await (await site.broker.storage.snapshot()).release();
  await site.crash();
  await site.restart();
}
