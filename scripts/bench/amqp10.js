// The `ingest`, `drain` and `flow` workloads through AMQP 1.0: durable messages, each with an outcome in both directions.
// No client library is fast enough to find Keyway's limit, so this uses the client of Keyway's own shovels.
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { Amqp10Client } from '../../dist/protocols/amqp10/client/client.js';
import { manage } from '../../dist/protocols/amqp10/client/management.js';
import { Descriptor } from '../../dist/protocols/amqp10/codec/descriptors.js';
import { encode, SettleMode } from '../../dist/protocols/amqp10/codec/performatives.js';
import { Value } from '../../dist/protocols/amqp10/codec/value.js';
import { dialOf } from '../../dist/protocols/shared/dial.js';
import { parseAmqpUri } from '../../dist/support/amqp-uri.js';
import { Deferred } from '../../dist/support/async/deferred.js';
import { NumberedBody, SEQUENCE_SIZE } from '../../dist/tools/bench/body.js';
import { CostMeter } from '../../dist/tools/bench/meter.js';
import { DEFAULT_BODY_SIZE } from '../../dist/tools/bench/settings.js';

const [MOST_UNSETTLED, CREDIT] = [5000, 1000];
const OFFSET_SPEC = 'rabbitmq:stream-offset-spec';
const body = new NumberedBody(DEFAULT_BODY_SIZE);

const linkOf = (isReceiver, source, target) => ({
  name: 'bench',
  isReceiver,
  sendSettleMode: SettleMode.unsettled,
  source: encode('source', source),
  target: encode('target', target),
});

/** Each of these two resolves with a function that does the work. */
async function publisher(client, address, count) {
  const message = Buffer.concat([
    Value.list([Value.boolean(true)])
      .describedAs(Descriptor.header)
      .encode(),
    Value.binary(body.blank).describedAs(Descriptor.data).encode(),
  ]);
  const words = new DataView(message.buffer, message.byteOffset, message.length);
  const done = new Deferred();
  let [due, sent, accepted] = [0, 0, 0];
  const send = () => {
    for (; sent < due && sent - accepted < MOST_UNSETTLED && link.hasRoom(); sent++) {
      words.setUint32(message.length - body.size, sent);
      words.setUint32(message.length - SEQUENCE_SIZE, sent);
      link.send(message);
    }
  };
  const onOutcome = (first, last, kind) => {
    assert.equal(kind, Descriptor.accepted, `message ${first} was not accepted`);
    if ((accepted += last - first + 1) === count) done.resolve();
  };
  const link = await client.attach(linkOf(false, {}, { address }), {
    onOutcome,
    onRoom: send,
    onReadEnd: send,
  });
  return () => ((due = count), send(), done.promise);
}

/** Checks every byte and the order. With `acceptsEach` each message has a disposition, and otherwise each read has. */
async function consumer(client, address, count, { isStream, acceptsEach }) {
  const filter = isStream
    ? Value.record({ [OFFSET_SPEC]: Value.string('first').describedAs(OFFSET_SPEC) })
    : undefined;
  const done = new Deferred();
  let [received, granted, firstId, lastId] = [0, Infinity, undefined, undefined];
  const onMessage = (id, _isSettled, bytes, _start, end) => {
    if (body.read(bytes, end - body.size) !== received++)
      assert.fail(`message ${received - 1} was lost, reordered or damaged`);
    if (acceptsEach) return link.writer.accept(id, id);
    firstId ??= id;
    lastId = id;
  };
  const onReadEnd = () => {
    if (firstId !== undefined) link.writer.accept(firstId, lastId);
    firstId = undefined;
    if (granted - received <= CREDIT / 2) link.grantUpTo((granted = received + CREDIT));
    if (received === count) done.resolve();
  };
  const link = await client.attach(linkOf(true, { address, filter }, {}), { onMessage, onReadEnd });
  return () => (link.grantUpTo((granted = CREDIT)), done.promise);
}

export async function runAmqp10Load({ workload, amqp, type = 'quorum', count, pid }, signal) {
  const [uri, address, meter] = [parseAmqpUri(amqp), `/queues/bench.${randomUUID()}`, new CostMeter({ pid })];
  const failure = new Deferred();
  const clients = [];
  const connect = async () => {
    clients.push(
      await Amqp10Client.open(uri, await dialOf(uri), { onError: (error) => failure.reject(error) }),
    );
    return clients.at(-1);
  };
  const work = async () => {
    const all = Value.record({ 'x-queue-type': Value.string(type) }, 'string');
    assert.equal(
      (await manage(await connect(), 'PUT', address, Value.record({ arguments: all }, 'string'))).status,
      201,
    );
    const publish = await publisher(await connect(), address, count);
    const options = { isStream: type === 'stream', acceptsEach: workload === 'flow' };
    const consume = await consumer(await connect(), address, count, options);
    if (workload === 'flow') return meter.measure(count, () => Promise.all([consume(), publish()]));
    const [ingest, drain] = [await meter.measure(count, publish), await meter.measure(count, consume)];
    return { ingest, drain }[workload];
  };
  const interrupt = () => failure.reject(signal.reason);
  signal.addEventListener('abort', interrupt);
  try {
    return await Promise.race([work(), failure.promise]);
  } finally {
    signal.removeEventListener('abort', interrupt);
    await Promise.all(clients.splice(0).map((client) => client.close()));
    await manage(await connect(), 'DELETE', address).finally(() => clients[0].close());
  }
}
