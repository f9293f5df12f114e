// Clients that fall silent with their sockets open, as when a machine loses power. The broker must drop each.
import { connect } from 'node:net';
import mqttPacket from 'mqtt-packet';

export async function visit({ urls, name, signal }) {
  const mqttLogin = mqttPacket.generate({ cmd: 'connect', clientId: name, keepalive: 2 });
  const stompLogin = 'CONNECT\naccept-version:1.2\nheart-beat:2000,0\n\n\0';
  const lastWords = [
    ...Object.values(urls).map((url) => [url, '']),
    [urls.amqp, 'AMQP\0\0\x09\x01'],
    [urls.amqp, 'AMQP\x03\x01\0\0'],
    [urls.http, 'GET /api/overview HTTP/1.1\r\n'],
    [urls.mqtt, mqttLogin],
    [urls.stomp, stompLogin],
  ];
  const dropped = ([{ hostname: host, port }, words]) =>
    new Promise((resolve, reject) => {
      const socket = connect({ host, port, signal }).on('close', resolve).resume();
      socket.on('error', (error) => error.code === 'ECONNRESET' || reject(error)).write(words);
    });
  await Promise.all(lastWords.map(dropped));
}
