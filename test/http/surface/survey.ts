// Sets one scene on a broker, and notes each route's methods and the name and type of each field in its answer.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { request } from 'node:http';
import { text } from 'node:stream/consumers';
import { collect, officialClient } from '../../stream-protocol/scene.ts';
import { connect, consume, openChannel, publish, until } from '../../support/amqp.ts';
import { Client, queueAt } from '../../support/amqp10.ts';
import { clientOf, EVERYTHING } from '../management.ts';
import { ROUTES } from './routes.ts';

const VHOST = 'surface';
const TYPES = ['classic', 'quorum', 'stream'];
/** The keys of these objects are data, and not part of the API. */
const OPAQUE =
  /(^|\.)(arguments|client_properties|properties|definition|effective_policy_definition|value|limits|cluster_state|readers|open_files|messages_by_priority|offsets|writers)$/;

async function setScene(t, api, { amqpUrl, streamUrl }) {
  const put = async (path, body) => {
    const { status, body: answer } = await api.send('PUT', path, body);
    assert.ok(status < 300, `${path}: ${JSON.stringify(answer)}`);
  };
  await put(`/vhosts/${VHOST}`, { description: 'a scene', tags: 'test' });
  await put('/users/visitor', { password: 'secret', tags: 'management' });
  await put('/users/stranger', { password: 'secret', tags: '' });
  await put(`/permissions/${VHOST}/visitor`, EVERYTHING);
  await put('/user-limits/visitor/max-channels', { value: 10 });
  await put(`/vhost-limits/${VHOST}/max-queues`, { value: 100 });
  await put('/global-parameters/colour', { value: 'green' });
  for (const kind of ['policies', 'operator-policies']) {
    const policy = { pattern: '^(classic|quorum)$', 'apply-to': 'queues', definition: { 'max-length': 100 } };
    await put(`/${kind}/${VHOST}/short`, policy);
  }

  const channel = await openChannel(
    await connect(t, `${amqpUrl}/${VHOST}?heartbeat=60`, { clientProperties: { connection_name: 'shop' } }),
  );
  await channel.prefetch(1);
  for (const name of ['orders', 'inner', 'federated']) await channel.assertExchange(name, 'topic');
  await put(`/topic-permissions/${VHOST}/visitor`, { exchange: 'orders', write: '.*', read: '.*' });
  await channel.bindExchange('inner', 'orders', 'key');
  await channel.assertQueue('exclusive', { exclusive: true, durable: false });
  await channel.consume('exclusive', () => {}, { exclusive: true });
  await channel.assertQueue('single', { arguments: { 'x-single-active-consumer': true } });
  await consume(channel, 'single');
  for (const type of TYPES) {
    await channel.assertQueue(type, { arguments: { 'x-queue-type': type } });
    await channel.bindQueue(type, 'orders', 'key');
  }
  await publish(channel, 'orders', 'key', ['a', 'b', 'c', 'd'], {
    persistent: true,
    timestamp: 1_700_000_000,
  });
  for (const type of TYPES) {
    const options = type === 'stream' ? { arguments: { 'x-stream-offset': 'first' } } : {};
    const consumer = await consume(channel, type, options);
    channel.ack((await consumer.take(1))[0]);
  }

  const client = await Client.open(t, amqpUrl, { hostname: `vhost:${VHOST}` });
  const session = client.session();
  await (await client.sender(queueAt('classic'), {}, session)).publish('e');
  await (await client.receiver(queueAt('quorum'), { credit: 1 }, session)).take(1);

  const streaming = await officialClient(t, streamUrl, { vhost: VHOST });
  await (
    await streaming.declarePublisher({ stream: 'stream', publisherRef: 'writer' })
  ).send(Buffer.from('f'));
  const { consumer, take } = await collect(streaming, { stream: 'stream', consumerRef: 'reader' });
  await take(5);
  await consumer.storeOffset(1n);

  const uri = `amqp:///${VHOST}`;
  await put(`/parameters/shovel/${VHOST}/mover`, {
    value: { 'src-uri': uri, 'src-queue': 'from', 'dest-uri': uri, 'dest-queue': 'to' },
  });
  await put(`/parameters/federation-upstream/${VHOST}/self`, { value: { uri, exchange: 'inner' } });
  await put(`/policies/${VHOST}/federate`, {
    pattern: '^federated$',
    definition: { 'federation-upstream': 'self' },
  });
  await until(async () => (await api.get(`/shovels/${VHOST}`))[0]?.state === 'running');
  await until(async () => (await api.get(`/federation-links/${VHOST}`))[0]?.status === 'running');
}

async function namesIn(api, { amqpUrl }) {
  const connections = await api.get('/connections');
  const named = (protocol) =>
    connections.find(
      (each) =>
        each.type === 'network' &&
        protocol.test(each.protocol) &&
        (each.user_provided_name ?? 'shop') === 'shop',
    ).name;
  const [connection091, connection10] = [/0-9-1/, /^AMQP 1[-.]0/].map(named);
  const [publishing, consuming] = await Promise.all(
    ['publishers', 'consumers'].map(
      async (kind) => (await api.get(`/stream/${kind}`))[0].connection_details.name,
    ),
  );
  const connectionStream = [publishing, consuming];
  return {
    vhost: VHOST,
    node: (await api.get('/overview')).node,
    port: new URL(amqpUrl).port,
    queue: [...TYPES, 'exclusive', 'single'],
    connection: [connection091, connection10, publishing],
    connection091,
    connection10,
    connectionStream,
    channel: `${connection091} (1)`,
    exchange: 'orders',
    inner: 'inner',
    user: 'visitor',
    policy: 'short',
    parameter: 'colour',
    shovel: 'mover',
    flag: 'quorum_queue',
    absent: 'absent',
  };
}

function pathsOf(route, names) {
  const [placeholder, name] = /{(\w+)}/.exec(route) ?? [];
  if (name === undefined) return [`/${route}`];
  return [names[name]]
    .flat()
    .flatMap((value) => pathsOf(route.replace(placeholder, encodeURIComponent(value)), names));
}

/** Gives `path:type` for each field. The items of a list share the list's path, and a null has no type. */
function* fieldsOf(value, path = '') {
  if (path !== '')
    yield `${path.replaceAll(' ', '_')}:${value === null ? '' : Array.isArray(value) ? 'array' : typeof value}`;
  if (typeof value !== 'object' || value === null || OPAQUE.test(path)) return;
  for (const item of [value].flat()) {
    if (typeof item !== 'object') continue;
    for (const [name, inner] of Object.entries(item))
      yield* fieldsOf(inner, path === '' ? name : `${path}.${name}`);
  }
}

async function ask(method, url) {
  const [response] = await once(request(url, { method, auth: 'guest:guest' }).end(), 'response');
  const body = await text(response);
  // RabbitMQ's `config/effective` is in Erlang's syntax.
  const isJson = response.statusCode === 200 && !url.endsWith('/effective');
  return {
    status: response.statusCode,
    allow: response.headers.allow ?? '',
    json: isJson ? JSON.parse(body) : {},
  };
}

/** `settle` waits for a broker whose statistics lag. */
export async function survey(t, urls, settle = async () => {}) {
  const url = new URL(urls.httpUrl).origin;
  const api = clientOf({ url }, 'guest:guest');
  await setScene(t, api, urls);
  await settle();
  const names = await namesIn(api, urls);
  const surface = {};
  for (const route of ROUTES) {
    const targets = pathsOf(route, names).map((path) => `${url}/api${path}`);
    // Both brokers list a route's methods in their answer to a method that no route has.
    const methods = (await ask('PATCH', targets[0])).allow.match(/GET|PUT|POST|DELETE/g)?.sort() ?? [];
    const answers = methods.includes('GET') ? await Promise.all(targets.map((each) => ask('GET', each))) : [];
    const fields = new Set(answers.flatMap(({ json }) => [...fieldsOf(json)]));
    surface[route] = {
      methods: methods.join(' '),
      status: answers[0]?.status,
      fields: Array.from(fields, String).sort().join(' '),
    };
  }
  return surface;
}
