// STOMP, by stompjs. Each channel is a connection.
import { connect } from 'node:net';
import { Client } from '@stomp/stompjs';
import { LOGIN } from '../login.js';

/** How a commit fails when a queue has moved or is down. */
const FAILED_COMMIT = /rolled back|unknown/;

export function stomp({ machine }) {
  return async ({ isTransactional }, events) => {
    const client = new Client({
      webSocketFactory: () => overTcp(machine),
      connectHeaders: { login: LOGIN.user, passcode: LOGIN.password },
      reconnectDelay: 0,
      heartbeatIncoming: 0,
      heartbeatOutgoing: 0,
    });
    await new Promise((resolve, reject) => {
      Object.assign(client, { onConnect: resolve, onWebSocketClose: reject }).activate();
    });
    let cause = 'closed';
    client.onStompError = ({ headers, body }) => (cause = `${headers.message}: ${body}`);
    client.onWebSocketClose = () => {
      if (!isTransactional || !FAILED_COMMIT.test(cause)) events.drop(cause);
      events.end();
    };

    let receipts = 0;
    const withReceipt = (write) =>
      new Promise((resolve) => {
        const receipt = `receipt-${++receipts}`;
        client.watchForReceipt(receipt, resolve);
        write(receipt);
      });
    const publish = (destination, binaryBody, headers) =>
      client.publish({ destination, binaryBody, headers: { persistent: 'true', ...headers } });
    return {
      send: ({ exchange, routingKey, key, body }) =>
        withReceipt((receipt) => publish(`/exchange/${exchange}/${routingKey}`, body, { key, receipt })),
      async consume({ queue, isReader }, { prefetch, arguments: args }, receive) {
        const start = isReader && { 'x-stream-offset': `offset=${args['x-stream-offset']}` };
        const headers = {
          id: machine.name,
          ack: 'client-individual',
          'prefetch-count': prefetch,
          ...args,
          ...start,
        };
        client.subscribe(`/amq/queue/${queue}`, (message) => receive(deliveryOf(message)), headers);
      },
      transact({ acks, sends, commits }) {
        const { id: transaction, abort } = client.begin();
        for (const { queue, body } of sends) publish(`/amq/queue/${queue}`, body, { transaction });
        for (const delivery of acks) delivery.ack({ transaction });
        // stompjs asks for no receipt of a COMMIT.
        if (!commits) return abort();
        return withReceipt((receipt) =>
          client.webSocket.send(`COMMIT\ntransaction:${transaction}\nreceipt:${receipt}\n\n\0`),
        );
      },
    };
  };
}

function deliveryOf({ binaryBody, headers, ack }) {
  const offset = headers['x-stream-offset'];
  return {
    body: Buffer.from(binaryBody),
    offset: offset && Number(offset),
    redelivered: headers.redelivered === 'true',
    ack,
  };
}

/** A TCP socket with as much of a WebSocket's interface as stompjs uses. */
function overTcp({ host, ports }) {
  const socket = connect({ host, port: ports.stomp, noDelay: true }).on('error', () => {});
  const webSocket = {
    readyState: 0,
    send: (data) => socket.write(typeof data === 'string' ? data : Buffer.from(data)),
    close: () => socket.destroy(),
  };
  socket.on('connect', () => Object.assign(webSocket, { readyState: 1 }).onopen());
  socket.on('data', (bytes) => webSocket.onmessage({ data: bytes }));
  socket.on('close', () => Object.assign(webSocket, { readyState: 3 }).onclose({}));
  return webSocket;
}
