// STOMP over TCP and WebSocket, through stomp.js.
import { connect as connectTcp } from 'node:net';
import { Client } from '@stomp/stompjs';
import { WebSocket } from 'ws';
import { ALL_READERS, newKey, STEADY_COUNT, STEADY_REST_MS } from '../topology.js';

/** What stomp.js uses of a WebSocket, on a plain socket. */
function plainSocket({ hostname: host, port }) {
  const socket = connectTcp({ host, port, noDelay: true });
  const wrapper = {
    get readyState() {
      return socket.connecting ? WebSocket.CONNECTING : WebSocket.OPEN;
    },
    send: (data) => socket.write(Buffer.from(data)),
    close: () => socket.end(),
    terminate: () => socket.destroy(),
  };
  socket.on('connect', () => wrapper.onopen()).on('error', (error) => wrapper.onerror(error));
  socket.on('data', (bytes) => wrapper.onmessage({ data: new Uint8Array(bytes).buffer }));
  socket.on('close', () => wrapper.onclose({}));
  return wrapper;
}

async function connect(scope, overWebSocket) {
  const webSocketFactory = () => {
    const { http, stomp } = scope.urls;
    const socket = overWebSocket ? new WebSocket(`ws://${http.host}/ws`, 'v12.stomp') : plainSocket(stomp);
    scope.defer(() => socket.terminate());
    return socket;
  };
  const client = new Client({
    webSocketFactory,
    connectHeaders: { login: 'guest', passcode: 'guest' },
    reconnectDelay: 0,
    heartbeatIncoming: 60_000,
    heartbeatOutgoing: 60_000,
    onStompError: ({ headers, body }) => scope.fail(new Error(`${headers.message}: ${body}`)),
    onWebSocketClose: () => client.active && scope.fail(new Error('the connection closed')),
  });
  await new Promise((resolve) => Object.assign(client, { onConnect: resolve }).activate());
  return client;
}

let lastReceipt = 0;

/** `send` is given the header that asks for the receipt. */
function withReceipt(client, send) {
  const receipt = String(++lastReceipt);
  return new Promise((resolve) => {
    client.watchForReceipt(receipt, resolve);
    send({ receipt });
  });
}

function subscribe({ ledger }, client, reader, destination, headers) {
  const onMessage = (message) => {
    ledger.receive(reader, message.binaryBody);
    message.ack();
  };
  const all = { ack: 'client-individual', 'prefetch-count': '100', ...headers };
  return withReceipt(client, (receipt) => client.subscribe(destination, onMessage, { ...all, ...receipt }));
}

const send = (client, destination, binaryBody, headers) =>
  client.publish({ destination, binaryBody, headers: { persistent: 'true', ...headers } });

/** In a transaction, the receipts come after the commit. */
async function sendAll(client, destination, bodies, isTransactional) {
  const transaction = isTransactional ? client.begin() : undefined;
  const headers = transaction && { transaction: transaction.id };
  const receipts = bodies.map((body) =>
    withReceipt(client, (receipt) => send(client, destination, body, { ...headers, ...receipt })),
  );
  transaction?.commit();
  await Promise.all(receipts);
}

export async function read(scope) {
  await subscribe(scope, await connect(scope, true), 'stomp', '/amq/queue/stomp');
}

export async function publish(scope) {
  const { ledger } = scope;
  const client = await connect(scope, false);
  await scope.repeat(STEADY_REST_MS, async (count) => {
    const destination = `/topic/${newKey()}`;
    await ledger.send(ALL_READERS, STEADY_COUNT, (bodies) =>
      sendAll(client, destination, bodies, count % 2 === 0),
    );
    const transaction = client.begin();
    send(client, destination, ledger.uncommittedBody(), { transaction: transaction.id });
    transaction.abort();
  });
}

/** Uses a topic or a queue of its own and a queue for replies, and leaves a transaction open. */
export async function visit(scope) {
  const { name, ledger, round } = scope;
  const client = await connect(scope, round % 2 === 0);
  const destination = scope.pick([`/topic/${name}`, `/exchange/amq.direct/${name}`, `/queue/${name}`]);
  await subscribe(scope, client, name, destination, { 'auto-delete': 'true' });
  send(client, destination, Buffer.from('request'), { 'reply-to': `/temp-queue/${name}` });
  await ledger.roundTrip(name, 3, (bodies) => sendAll(client, destination, bodies, round % 5 === 0));
  send(client, '/amq/queue/plain', ledger.uncommittedBody(), { transaction: client.begin().id });
  if (!scope.vanishes) await client.deactivate();
}
