import assert from 'node:assert/strict';
import { rawChannel, setUp } from './fixture.ts';

/** The ways in which a raw channel gives back its one unacked message. */
export const REQUEUE_CAUSES = {
  'basic.reject': (channel) => channel.send('basic.reject', { deliveryTag: 1, requeue: true }),
  'basic.nack': (channel) => channel.send('basic.nack', { multiple: true, requeue: true }),
  'basic.recover': (channel) => channel.call('basic.recover', { requeue: true }),
  'basic.recover-async': (channel) => channel.send('basic.recover-async', { requeue: true }),
  'a closed channel': (channel) => channel.call('channel.close'),
  'a failed channel': async (channel) => {
    await channel.refuses('basic.ack', { deliveryTag: 9 }, 406);
    channel.send('channel.close-ok');
  },
  'a closed connection': ({ connection }) => connection.call('connection.close'),
  'a lost socket': ({ connection }) => connection.destroy(),
};

/** Gives three messages back out of order, and expects each in its first place. */
export async function assertRequeuedInPlace(t, queueType, cause) {
  const { newQueue, untilReady, contents } = await setUp(t, queueType);
  const queue = await newQueue(['a', 'b', 'c', 'd']);
  const takers = [await rawChannel(t), await rawChannel(t), await rawChannel(t)];
  for (const taker of takers) await taker.call('basic.get', { queue });
  for (const [returned, index] of [1, 0, 2].entries()) {
    await REQUEUE_CAUSES[cause](takers[index]);
    await untilReady(queue, returned + 2);
  }
  assert.deepEqual(await contents(queue), ['a', 'b', 'c', 'd']);
}
