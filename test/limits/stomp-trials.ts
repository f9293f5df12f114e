import { range } from '../support/amqp.ts';
import { frame } from '../support/raw-stomp.ts';
import { atEdge } from './capped-broker.ts';

const PATIENCE_MS = 100_000;

/** Sends the frames on a new connection, and rejects with the ERROR of any of them. */
async function send(broker, ...frames) {
  const client = await broker.stomp();
  for (const bytes of frames.flat()) client.socket.write(bytes);
  client.write('DISCONNECT', { receipt: 'end' });
  await client.next('RECEIPT', PATIENCE_MS);
}

const sending = (headers, body) => frame('SEND', { destination: '/topic/a', ...headers }, body);

export const STOMP_TRIALS = {
  "A frame's command and headers": async (broker, bytes, count) => [
    await atEdge(bytes, (size) =>
      send(broker, sending({ a: 'x'.repeat(size + 1 - sending({ a: '' }).length) })),
    ),
    await atEdge(count, (all) =>
      send(broker, sending(Object.fromEntries(range(all - 1, (name) => [name, ''])))),
    ),
  ],

  "A frame's body": async (broker, limit) => [
    await atEdge(limit, (size) => send(broker, sending({}, Buffer.alloc(size)))),
    await atEdge(limit, (size) => send(broker, sending({}, 'x'.repeat(size)))),
  ],

  "A name in a destination, a header's name, or a property": async (broker, limit) => [
    await atEdge(limit, (size) => send(broker, sending({ destination: `/topic/${'x'.repeat(size)}` }))),
    await atEdge(limit, (size) => send(broker, sending({ ['x'.repeat(size)]: '' }))),
    await atEdge(limit, (size) => send(broker, sending({ 'correlation-id': 'x'.repeat(size) }))),
  ],

  "A subscription's id": (broker, limit) =>
    atEdge(limit, (size) =>
      send(broker, frame('SUBSCRIBE', { destination: '/queue/a', id: 'x'.repeat(size) })),
    ),

  async 'Subscriptions and temporary queues on a connection'(broker, limit) {
    const client = await broker.stomp();
    const subscribe = (id, receipt) => frame('SUBSCRIBE', { destination: `/queue/${id % 256}`, id, receipt });
    client.socket.write(Buffer.concat(range(limit - 1, (id) => subscribe(id))));
    return atEdge(limit, (count) => {
      client.socket.write(subscribe(count, 'last'));
      return client.next('RECEIPT', PATIENCE_MS);
    });
  },

  'Open transactions on a connection': async (broker, count, bytes) => {
    const begin = (transaction) => frame('BEGIN', { transaction });
    const megabyte = sending({ transaction: 0 }, Buffer.alloc(1 << 20));
    const holding = (megabytes) => range(megabytes, () => megabyte);
    // Each message costs a little more than its body, and the largest message has 16 MiB.
    const most = (bytes >> 20) + 15;
    return [
      await atEdge(count, (all) => send(broker, range(all, begin))),
      await atEdge(most, (megabytes) => send(broker, begin(0), holding(megabytes))),
    ];
  },
};
