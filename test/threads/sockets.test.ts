// What a protocol sees of a socket must be the same on an I/O thread as on the main thread.
import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createConnection } from 'node:net';
import { after, describe, test } from 'node:test';
import { connect } from 'node:tls';
import { CAPACITY } from '../../src/broker/limits.ts';
import { Listener } from '../../src/protocols/shared/listener.ts';
import { ProtocolDoor } from '../../src/protocols/shared/protocol-door.ts';
import { ServerTls } from '../../src/protocols/shared/server-tls.ts';
import { IoThreads } from '../../src/protocols/shared/threads/io-threads.ts';
import { SILENT } from '../../src/support/logger.ts';
import { range, until } from '../support/amqp.ts';

const [cert, key] = ['cert', 'key'].map((name) => readFileSync(`test/access/test-only-${name}.pem`));
/** More than the kernel's buffers of a loopback connection hold. */
const FLOOD = Buffer.alloc(48 << 20, 'flood');

const closed = (socket) => new Promise((resolve) => socket.on('close', resolve));

/** A port that echoes, except on a socket that `isDeaf`. */
async function openEchoPort(threadCount, tls) {
  const threads = threadCount > 0 ? await IoThreads.start(threadCount, assert.fail) : undefined;
  const served = new Map();
  const options = { host: '127.0.0.1', port: 0, logger: SILENT, capacity: CAPACITY };
  const createHandler = (socket) => {
    const handler = {
      socket,
      isDeaf: false,
      hasClosed: false,
      onInput() {
        if (!handler.isDeaf) socket.outbox.write(socket.input.take(socket.input.size));
        socket.setWaiting(handler.isDeaf);
      },
      onRoom() {},
      onClose: () => (handler.hasClosed = true),
      close: () => socket.end(),
    };
    served.set(socket.peerPort, handler);
    return handler;
  };
  const door = new ProtocolDoor(async () => createHandler, SILENT, threads);
  const current = tls && new ServerTls({ ...tls, ticketKeys: randomBytes(48) });
  const listener = await Listener.open(door, { ...options, tls: current && { current } });
  const { port } = listener.address;
  return {
    close: () => {
      const closed = listener.close();
      door.close();
      return closed.then(() => threads?.close());
    },
    async dial(t, { isSecure = tls !== undefined, session } = {}) {
      const raw = createConnection(port, '127.0.0.1').on('error', () => {});
      t.after(() => raw.destroy());
      await once(raw, 'connect');
      const server = await until(() => served.get(raw.localPort));
      served.delete(raw.localPort);
      const client = isSecure ? connect({ socket: raw, ca: cert, servername: 'localhost', session }) : raw;
      return { raw, server, client: client.on('error', () => {}) };
    },
  };
}

async function assertEchoes({ client }) {
  client.write('ping');
  assert.equal(String(await once(client, 'data')), 'ping');
}

for (const threadCount of [0, 1]) {
  for (const tls of [undefined, { cert, key }]) {
    describe(
      `${tls ? 'TLS' : 'plain'}, on ${threadCount ? 'an I/O' : 'the main'} thread`,
      { timeout: 60_000 },
      () => {
        const opening = openEchoPort(threadCount, tls);
        const dial = async (t, options) => (await opening).dial(t, options);
        after(async () => (await opening).close());

        test('a socket has its addresses, and counts its bytes', async (t) => {
          const peer = await dial(t);
          await assertEchoes(peer);
          const { remote, port, isSecure, bytesReceived, bytesSent } = peer.server.socket;
          assert.deepEqual(
            [remote, port, isSecure, bytesReceived, bytesSent],
            [`127.0.0.1:${peer.raw.localPort}`, peer.raw.remotePort, tls !== undefined, 4, 4],
          );
        });

        test('a client that closes its half still gets the reply to its last bytes', async (t) => {
          const { client, server } = await dial(t);
          assert.equal((await client.end('last words').toArray()).join(''), 'last words');
          await until(() => server.hasClosed);
        });

        test('a reset closes the socket', async (t) => {
          const peer = await dial(t);
          await assertEchoes(peer);
          peer.raw.resetAndDestroy();
          await until(() => peer.server.hasClosed);
        });

        test('a deadline drops the socket', async (t) => {
          const { client, server } = await dial(t);
          server.socket.setDeadline(1);
          await closed(client.resume());
        });

        test('a client that does not read holds back only its own output, and then gets all of it', async (t) => {
          const [stalled, healthy] = [await dial(t), await dial(t)];
          const { outbox } = stalled.server.socket;
          for (let at = 0; at < FLOOD.length; at += 1 << 16) outbox.write(FLOOD.subarray(at, at + (1 << 16)));
          outbox.end();
          for (const _ of range(50)) await assertEchoes(healthy);
          assert.ok(!outbox.hasRoom());
          assert.ok(Buffer.concat(await stalled.client.toArray()).equals(FLOOD));
        });

        test('a socket that is left unread takes little input, and holds up no other socket', async (t) => {
          const [blocked, healthy] = [await dial(t), await dial(t)];
          const { socket } = Object.assign(blocked.server, { isDeaf: true });
          blocked.client.write(FLOOD);
          await until(() => !socket.isListening);
          for (const _ of range(50)) await assertEchoes(healthy);
          assert.ok(socket.input.size <= 600 << 10, `${socket.input.size} bytes`);
          blocked.server.isDeaf = false;
          blocked.server.onInput();
          await until(() => socket.bytesReceived === FLOOD.length, 30_000);
        });

        if (tls === undefined) return;

        test('bytes that are not TLS close the socket', async (t) => {
          const { client, server } = await dial(t, { isSecure: false });
          client.resume().write('AMQP\0\0\x09\x01');
          await until(() => server.hasClosed);
        });
      },
    );
  }
}

test('a TLS session can be resumed on another thread', async (t) => {
  const port = await openEchoPort(2, { cert, key });
  t.after(port.close);
  const first = await port.dial(t);
  const [session] = await once(first.client.resume(), 'session');
  const second = await port.dial(t, { session });
  await assertEchoes(second);
  assert.ok(second.client.isSessionReused());
});
