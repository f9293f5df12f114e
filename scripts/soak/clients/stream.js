// The stream protocol, through the benchmark's client.
import { setTimeout as sleep } from 'node:timers/promises';
import { Code, Key, OffsetType, RESPONSE } from '../../../dist/protocols/stream/codec/frames.js';
import { open } from '../../bench/stream.js';
import { STEADY_COUNT, STEADY_REST_MS, STREAM, STREAM_READERS } from '../topology.js';

const DATA_SECTION = 0x005375b0;
const CREDIT = 10;

const connect = (scope, host = scope.urls.stream.host) =>
  open(new URL(`rabbitmq-stream://guest:guest@${host}`), scope.signal);

/** Asks until a node has opened the stream, as the official clients do. */
async function leaderOf(connection, stream) {
  for (let leader; ;) {
    connection.send(Key.metadata, (to) => to.u32(1).strings([stream]));
    await connection.until((key, fields) => {
      if (key !== (Key.metadata | RESPONSE)) return false;
      fields.u32();
      const brokers = new Map(fields.list(() => [fields.u16(), `${fields.string()}:${fields.u32()}`]));
      const [[, code, index]] = fields.list(() => [
        fields.string(),
        fields.u16(),
        fields.u16(),
        fields.u32(),
      ]);
      if (code === Code.ok) leader = brokers.get(index);
      return true;
    });
    if (leader !== undefined) return leader;
    await sleep(100);
  }
}

async function subscribe(scope, connection, stream, reader) {
  connection.send(Key.subscribe, (to) => to.u32(1).u8(0).string(stream).u16(OffsetType.first).u16(CREDIT));
  const onFrame = (key, fields) => {
    if (key === Key.metadataUpdate) throw new Error(`${stream} has moved or gone`);
    if (key !== Key.deliver) return;
    fields.skip(25);
    const offset = fields.bigint();
    scope.ledger.receive(reader, fields.buffer.subarray(fields.position));
    connection.send(Key.credit, (to) => to.u8(0).u16(1));
    connection.send(Key.storeOffset, (to) => to.string(`offset-${reader}`).string(stream).bigint(offset));
  };
  await connection.until(onFrame);
}

/** Resolves with a function that publishes, and waits for the confirms. */
async function declarePublisher(connection, stream, name) {
  await connection.request(Key.declarePublisher, (to) => to.u8(0).string(name).string(stream));
  let lastId = 0;
  return (bodies) => {
    const write = (to, body) =>
      to
        .bigint(++lastId)
        .u32(8 + body.length)
        .u32(DATA_SECTION)
        .longBytes(body);
    connection.send(Key.publish, (to) => to.u8(0).list(bodies, (body) => write(to, body)));
    let left = bodies.length;
    return connection.until((key, fields) => {
      if (key !== Key.publishConfirm) throw new Error(`a publish was answered with the command ${key}`);
      fields.u8();
      return (left -= fields.u32()) === 0;
    });
  };
}

const connectToLeader = async (scope, stream) => connect(scope, await leaderOf(await connect(scope), stream));

export async function read(scope) {
  void subscribe(scope, await connectToLeader(scope, STREAM), STREAM, 'stream').catch(scope.fail);
}

export async function publish(scope) {
  const send = await declarePublisher(await connectToLeader(scope, STREAM), STREAM, scope.name);
  await scope.repeat(STEADY_REST_MS, () => scope.ledger.send(STREAM_READERS, STEADY_COUNT, send));
}

/** Uses a stream or a super stream of its own. */
export async function visit(scope) {
  const { name, ledger } = scope;
  const isSuper = scope.round % 3 === 2;
  const partitions = [`${name}-0`, `${name}-1`];
  const admin = await connect(scope);
  if (isSuper)
    await admin.request(Key.createSuperStream, (to) =>
      to.string(name).strings(partitions).strings(['0', '1']).properties({}),
    );
  else await admin.request(Key.create, (to) => to.string(name).properties({ 'max-age': '1h' }));
  const stream = isSuper ? partitions[1] : name;
  const leader = await leaderOf(admin, stream);
  const [writer, reader] = [await connect(scope, leader), await connect(scope, leader)];
  const send = await declarePublisher(writer, stream, name);
  await Promise.race([subscribe(scope, reader, stream, name), ledger.roundTrip(name, 3, send)]);
  if (!scope.vanishes) {
    await reader.request(Key.unsubscribe, (to) => to.u8(0));
    await writer.request(Key.deletePublisher, (to) => to.u8(0));
  }
  await admin.request(isSuper ? Key.deleteSuperStream : Key.delete, (to) => to.string(name));
}
