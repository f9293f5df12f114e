// Pulsar's protocol, through the client that migrations use. Each of its connections does one thing at a time.
import { randomUUID } from 'node:crypto';
import { PulsarConnection } from '../../../dist/protocols/pulsar/client/connection.js';
import { EntryConsumer } from '../../../dist/protocols/pulsar/client/consumer.js';
import { writeEntry } from '../../../dist/protocols/pulsar/format/entry.js';
import { request } from '../request.js';
import { STEADY_COUNT, STEADY_REST_MS, STREAM, STREAM_READERS } from '../topology.js';

const SUBSCRIPTION_TYPES = [0, 1, 2, 3];
const TRANSACTION_TIMEOUT_MS = 60_000;
const ABANDONED_TIMEOUT_MS = 15_000;

const fullName = (topic) => `persistent://public/default/${topic}`;

async function connect(scope, url = scope.urls.pulsar) {
  const login = { authMethod: 'basic', authData: Buffer.from('guest:guest') };
  const connection = await PulsarConnection.open({ url, ...login, timeoutSeconds: 120 });
  scope.defer(() => connection.close());
  return connection;
}

async function connectToOwner(scope, topic) {
  const connection = await connect(scope);
  const { keepsServiceUrl, url } = await connection.request(
    'lookup',
    { topic: fullName(topic) },
    'lookupAnswer',
  );
  if (keepsServiceUrl) return connection;
  connection.close();
  return connect(scope, new URL(url));
}

async function openProducer(connection, topic, more) {
  const producerId = connection.newId();
  const { name } = await connection.request(
    'producer',
    { topic: fullName(topic), producerId, ...more },
    'producerSuccess',
  );
  let sequenceId = 0;
  return {
    async send(bodies, transaction) {
      for (const body of bodies) {
        const metadata = {
          producerName: name,
          sequenceId: ++sequenceId,
          publishTime: Date.now(),
          key: randomUUID(),
        };
        connection.send('send', { producerId, sequenceId, ...transaction }, writeEntry(metadata, body));
      }
      for (let left = bodies.length; left > 0;) if ((await connection.next()).name === 'sendReceipt') left--;
    },
    close: () => connection.request('closeProducer', { producerId }, 'success'),
  };
}

async function begin(connection, topic, timeoutMs = TRANSACTION_TIMEOUT_MS) {
  const { leastBits, mostBits } = await connection.request(
    'newTransaction',
    { timeoutMs },
    'newTransactionAnswer',
  );
  const id = { leastBits, mostBits };
  await connection.request('addPartition', { ...id, topics: [fullName(topic)] }, 'addPartitionAnswer');
  return {
    id,
    end: (aborts) => connection.request('endTransaction', { ...id, aborts }, 'endTransactionAnswer'),
  };
}

export async function read(scope) {
  const connection = await connectToOwner(scope, STREAM);
  const consumer = await EntryConsumer.subscribe(connection, {
    topic: fullName(STREAM),
    subscription: 'pulsar',
  });
  const receive = async () => {
    for (;;) {
      const { id, bytes } = await consumer.receive();
      scope.ledger.receive('pulsar', bytes);
      consumer.ack(id);
    }
  };
  void receive().catch(scope.fail);
}

/** Producers and transactions come and go on a connection that stays. A transaction commits, aborts or times out. */
export async function publish(scope) {
  const { ledger } = scope;
  const connection = await connectToOwner(scope, STREAM);
  await scope.repeat(STEADY_REST_MS, async (count) => {
    const producer = await openProducer(connection, STREAM);
    await ledger.send(STREAM_READERS, STEADY_COUNT, async (bodies) => {
      const transaction = count % 2 === 0 ? await begin(connection, STREAM) : undefined;
      await producer.send(bodies, transaction?.id);
      await transaction?.end(false);
    });
    if (count % 4 === 1) {
      const transaction = await begin(connection, STREAM, ABANDONED_TIMEOUT_MS);
      await producer.send([ledger.uncommittedBody()], transaction.id);
      if (count % 8 === 1) await transaction.end(true);
    }
    await producer.close();
  });
}

/** Uses a topic of its own, with a schema, and acks in a transaction. Also subscribes to the stream for a moment. */
export async function visit(scope) {
  const { name, ledger } = scope;
  const path = `/admin/v2/persistent/public/default/${name}`;
  const isPartitioned = scope.round % 3 === 2;
  if (isPartitioned) await request(scope, 'PUT', `${path}/partitions`, 2);
  const topic = isPartitioned ? `${name}-partition-1` : name;
  const connection = await connectToOwner(scope, topic);
  const watch = { watcherId: 1, namespace: 'public/default', pattern: fullName(`${name}.*`) };
  await connection.request('watchTopics', watch, 'watchTopicsAnswer');
  const producer = await openProducer(connection, topic, {
    schema: { name, type: 1, data: Buffer.alloc(0) },
  });
  await ledger.send([name], 3, (bodies) => producer.send(bodies));

  const consumerId = connection.newId();
  const subscription = {
    subscription: name,
    type: scope.pick(SUBSCRIPTION_TYPES),
    consumerId,
    name,
    startsAtEarliest: true,
  };
  await connection.request('subscribe', { topic: fullName(topic), ...subscription }, 'success');
  connection.send('flow', { consumerId, permits: 10 });
  const messageIds = [];
  while (messageIds.length < 3) {
    const frame = await connection.next();
    if (frame.name !== 'message') continue;
    ledger.receive(name, frame.entry);
    messageIds.push(frame.body.messageId);
  }
  const transaction = await begin(connection, topic);
  await connection.request(
    'ack',
    { consumerId, messageIds: messageIds.slice(1), ...transaction.id },
    'ackAnswer',
  );
  await transaction.end(scope.round % 5 === 0);
  await request(scope, 'GET', `${path}/${isPartitioned ? 'partitioned-stats' : 'stats'}`);
  if (!scope.vanishes) {
    await producer.close();
    await connection.request('closeConsumer', { consumerId }, 'success');
  }
  await request(scope, 'DELETE', `${path}${isPartitioned ? '/partitions' : ''}?force=true`);
  await joinStream(scope);
}

async function joinStream(scope) {
  const connection = await connectToOwner(scope, STREAM);
  const [consumerId, isDurable] = [connection.newId(), !scope.vanishes];
  const subscription = { topic: fullName(STREAM), subscription: scope.name, type: 0, consumerId, isDurable };
  await connection.request('subscribe', subscription, 'success');
  connection.send('flow', { consumerId, permits: 10 });
  if (isDurable) await connection.request('unsubscribe', { consumerId }, 'success');
}
