// These fail if Node changes the undocumented parts that src/protocols/shared/node-internals.ts relies on.
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { closeSync, fstatSync, openSync, readFileSync } from 'node:fs';
import { createServer as createHttpServer } from 'node:http';
import { createConnection, createServer } from 'node:net';
import { devNull } from 'node:os';
import { text } from 'node:stream/consumers';
import { test } from 'node:test';
import { connect } from 'node:tls';
import {
  adoptSocket,
  enforceTimeouts,
  HandleSender,
  readPrefix,
  receiveHandles,
  socketOn,
} from '../../src/protocols/shared/node-internals.ts';
import { Pipe } from '../../src/protocols/shared/pipe.ts';
import { ServerTls } from '../../src/protocols/shared/server-tls.ts';
import { Deferred } from '../../src/support/async/deferred.ts';

async function accept(t) {
  const server = createServer({ pauseOnConnect: true }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  const client = createConnection(server.address().port, '127.0.0.1').on('error', () => {});
  t.after(() => void (client.destroy(), server.close()));
  const [accepted] = await once(server, 'connection');
  return { client, accepted };
}

const closed = (socket) => new Promise((resolve) => socket.on('error', () => {}).on('close', resolve));

test(
  "an accepted socket's handle moves to a socket that reads into a given buffer",
  { timeout: 20_000 },
  async (t) => {
    const { client, accepted } = await accept(t);
    const buffer = Buffer.alloc(16);
    client.write('ping');
    let socket;
    const length = await new Promise(
      (callback) => (socket = adoptSocket(accepted, { onread: { buffer, callback } })),
    );
    assert.equal(buffer.toString('utf8', 0, length), 'ping');
    socket.end('pong');
    assert.equal(String(await once(client, 'data')), 'pong');
    await closed(accepted);
  },
);

test(
  'a TLS socket reads into a given buffer, and a damaged record closes the socket',
  { timeout: 20_000 },
  async (t) => {
    const { client, accepted } = await accept(t);
    const [cert, key] = ['cert', 'key'].map((name) => readFileSync(`test/access/test-only-${name}.pem`));
    const { promise: read, resolve: callback } = new Deferred();
    const buffer = Buffer.alloc(16);
    const socket = adoptSocket(accepted, {
      tls: new ServerTls({ cert, key }),
      onread: { buffer, callback },
    });
    // TLS runs over a pipe, so that the test can also write to the socket beneath.
    const [inner, outer] = Pipe.pair();
    outer.pipe(client);
    client.on('data', (bytes) => isDamaged || outer.write(bytes));
    let isDamaged = false;
    connect({ socket: inner, ca: cert, servername: 'localhost' })
      .on('error', () => {})
      .write('ping');
    assert.equal(buffer.toString('utf8', 0, await read), 'ping');
    isDamaged = true;
    client.write(Buffer.concat([Buffer.from('1703030020', 'hex'), Buffer.alloc(32)]));
    await closed(socket);
  },
);

async function openHandleSender(t, onHandle) {
  const path = `\0keyway-test-${randomUUID()}`;
  const server = createServer().listen(path);
  const label = Buffer.alloc(2);
  const receiver = receiveHandles(path, label, (handle) => onHandle(String(label), handle));
  t.after(() => void (receiver.destroy(), server.close()));
  const [accepted] = await once(server, 'connection');
  const { fd } = accepted._handle;
  return { sender: new HandleSender(accepted), fd };
}

test('sockets travel over a Unix socket, each with its label', { timeout: 20_000 }, async (t) => {
  const { sender } = await openHandleSender(t, (label, handle) => {
    const socket = socketOn(handle, {});
    assert.equal(socket.tryWrite(Buffer.from(`<${label}>`), 1, 3), 3);
    socket.destroy();
  });
  t.after(() => sender.close());
  const pairs = [await accept(t), await accept(t), await accept(t)];
  pairs.forEach(({ accepted }, index) => sender.send(Buffer.from(`#${index}`), accepted, assert.fail));
  // A client sees the end only when both copies of the descriptor have closed.
  const heard = await Promise.all(pairs.map(({ client }) => client.toArray()));
  assert.deepEqual(heard.map(String), ['#0', '#1', '#2']);
});

test('closing a sender frees its descriptor at once, and closes no file that takes the number', async (t) => {
  const { sender, fd } = await openHandleSender(t, assert.fail);
  sender.close();
  const files = [];
  while ((files.at(-1) ?? -1) < fd) files.push(openSync(devNull, 'r'));
  assert.equal(files.at(-1), fd);
  await new Promise((resolve) => setTimeout(resolve, 10));
  assert.ok(fstatSync(fd).isCharacterDevice());
  for (const file of files) closeSync(file);
});

test('what follows a prefix is left for an ordinary stream', { timeout: 20_000 }, async (t) => {
  const { client, accepted } = await accept(t);
  const rest = 'rest'.repeat(200_000);
  client.end(`prefix${rest}`);
  assert.equal(String(await readPrefix(accepted, ({ length }) => 6 - length)), 'prefix');
  assert.equal(await text(adoptSocket(accepted, {})), rest);
});

test('an HTTP server with no port times out a socket that it is given', { timeout: 20_000 }, async (t) => {
  const { client, accepted } = await accept(t);
  const server = enforceTimeouts(createHttpServer({ headersTimeout: 10, connectionsCheckingInterval: 10 }));
  t.after(() => server.close());
  server.emit('connection', adoptSocket(accepted, {}));
  assert.match(await text(client), /^HTTP\/1.1 408/);
});
