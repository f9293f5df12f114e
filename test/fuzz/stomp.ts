// STOMP and WebSocket: their readers by themselves, and whole connections to a live broker.
import assert from 'node:assert/strict';
import { Sender } from 'ws';
import { Input } from '../../src/protocols/shared/input.ts';
import { FrameReader as WebSocketReader } from '../../src/protocols/shared/websocket/frames.ts';
import { FrameReader } from '../../src/protocols/stomp/codec/frame-reader.ts';
import { MalformedError, RefusedError } from '../../src/support/errors.ts';
import { until } from '../support/amqp.ts';
import { frame, RawStomp } from '../support/raw-stomp.ts';
import { passwordOf, Site } from '../support/site.ts';
import { addBystanders, checkRestarts } from './bystander.ts';
import { mutate, mutateOneIn, noise, oddText, some } from './mutate.ts';

const VERSIONS = ['1.0', '1.1', '1.2'];
const DESTINATIONS = [
  '/queue/a',
  '/queue/a',
  '/queue/s',
  '/topic/a',
  '/topic/#',
  '/exchange/amq.fanout',
  'b',
];
const OPTIONS = {
  persistent: ['true'],
  priority: ['3', '999'],
  expiration: ['0', '60000'],
  timestamp: ['5', 'now'],
  'reply-to': ['/temp-queue/r', '/reply-queue/a'],
  durable: ['true', 'false'],
  'auto-delete': ['true', 'false'],
  'x-queue-name': ['named'],
  'x-queue-type': ['classic', 'quorum'],
  'x-stream-offset': ['first', 'offset=1', 'timestamp=999999999999999'],
  'x-priority': ['1', '99999999999999999999'],
  requeue: ['false'],
  note: ['a\\cb', 'é'],
};

/** `answerable` has the ids of the messages that the connection has been sent. */
function step(random, answerable = []) {
  const value = (usual) => (random.oneIn(40) ? oddText(random) : random.pick(usual));
  const option = (name = random.pick(Object.keys(OPTIONS))) => [name, value(OPTIONS[name])];
  const headers = {
    ...Object.fromEntries(some(random, 1, () => option())),
    receipt: value(['r', undefined]),
  };
  const [destination, id] = [value(DESTINATIONS), value([random.below(50)])];
  const transaction = value(['t', undefined, undefined]);
  const send = () =>
    frame('SEND', { ...headers, destination, transaction }, random.pick([noise(random), 'text']));
  const subscribe = () =>
    frame('SUBSCRIBE', {
      ...headers,
      destination,
      id,
      ack: value(['client', 'client-individual']),
      'prefetch-count': 5,
    });
  const answer = (delivery = answerable.shift()) =>
    delivery === undefined
      ? send()
      : frame(random.pick(['ACK', 'NACK']), {
          ...headers,
          id: delivery,
          'message-id': delivery,
          transaction,
        });
  const end = () =>
    Buffer.concat(
      [random.pick(['COMMIT', 'ABORT']), 'BEGIN'].map((command) => frame(command, { transaction: 't' })),
    );
  const leave = () => Buffer.concat([subscribe(), frame('UNSUBSCRIBE', { ...headers, id })]);
  return random.pick([send, send, send, subscribe, answer, answer, end, leave, () => Buffer.from('\r\n')])();
}

/** `read` gives a function that takes bytes. What it finds must not depend on where the reads end. */
function readWholeAndInParts(random, bytes, read) {
  const outcomeOf = (nextSize) => {
    const found = [];
    const push = read(found);
    try {
      for (let at = 0; at < bytes.length;) push(Buffer.from(bytes.subarray(at, (at += nextSize()))));
    } catch (error) {
      if (!(error instanceof MalformedError || error instanceof RefusedError)) throw error;
      return { found, outcome: 'refused' };
    }
    return { found, outcome: 'taken' };
  };
  const whole = outcomeOf(() => bytes.length);
  assert.deepEqual(
    outcomeOf(() => 1 + random.below(20)),
    whole,
  );
  return whole.outcome;
}

export function frames(random) {
  const version = random.pick([...VERSIONS, undefined]);
  const bytes = mutateOneIn(random, 2, Buffer.concat(some(random, 3, () => step(random))));
  return readWholeAndInParts(random, bytes, (found) => {
    const input = new Input();
    const reader = new FrameReader(input);
    if (version !== undefined) reader.open(version, 20);
    return (part) => {
      input.push(part);
      for (let taken; reader.nextHead() && (taken = reader.takeFrame());)
        found.push({ ...taken, body: taken.body.toString('hex') });
      input.keep();
    };
  });
}

export function webSocketFrames(random) {
  const options = () => ({
    opcode: random.pick([0, 1, 2, 2, 8, 9, 10]),
    fin: !random.oneIn(5),
    mask: true,
    generateMask: (mask) => noise(random, 4).copy(mask),
  });
  const parts = some(random, 4, () => Sender.frame(noise(random, random.below(200)), options()));
  return readWholeAndInParts(random, mutateOneIn(random, 2, Buffer.concat(parts.flat())), (found) => {
    const [data, controls] = [[], []];
    found.push(data, controls);
    const reader = new WebSocketReader({
      onData: (bytes) => data.push(...bytes),
      onPing: (payload) => controls.push(payload.toString('hex')),
      onGoodbye: () => controls.push('goodbye'),
    });
    return (part) => reader.push(part);
  });
}

/** In the end no message may be left with a consumer, however the connections have ended. */
export async function conversations(random, t) {
  const site = await Site.open(t, { stompPort: 0 });
  const checkBystanders = await addBystanders(site);
  await (await site.channel()).assertQueue('s', { arguments: { 'x-queue-type': 'stream' } });
  const login = { login: site.addUser('fuzz'), passcode: passwordOf('fuzz') };
  const answers = new Set();
  for (let connections = 0; connections < 6; connections++) {
    const client = await RawStomp.dial(t, site.server.stompUrl);
    const greeting = frame('CONNECT', {
      ...login,
      'accept-version': random.pick(VERSIONS),
      'heart-beat': '0,0',
    });
    if (connections > 0) await converse(random, client, greeting, answers);
    client.socket.end(mutate(random, connections > 0 ? step(random) : greeting));
    await client.closed();
    for (const { command } of client.inbox) answers.add(command);
    await checkBystanders();
  }
  const isSettled = ({ name, account }) => name === 'bystander' || account.unacked === 0;
  await until(() => site.vhost.queues.values().every(isSettled));
  await checkRestarts(site);
  return [...answers];
}

async function converse(random, client, greeting, answers) {
  const answerable = [];
  client.socket.write(Buffer.concat([greeting, frame('BEGIN', { transaction: 't' })]));
  for (let round = 0; round < 12 && !client.isClosed; round++) {
    for (const bytes of some(random, 6, () => step(random, answerable))) client.socket.write(bytes);
    client.write('BEGIN', { transaction: round, receipt: 'round' });
    await until(
      () => client.isClosed || client.inbox.some(({ headers }) => headers['receipt-id'] === 'round'),
    );
    for (const { command, headers } of client.inbox.splice(0)) {
      answers.add(command);
      if (command === 'MESSAGE' && !headers.subscription?.startsWith('/'))
        answerable.push(headers['message-id']);
    }
  }
}
