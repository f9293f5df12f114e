import { createHash } from 'node:crypto';
import { type IncomingMessage, STATUS_CODES } from 'node:http';
import type { Socket } from 'node:net';
import { admission } from '../admission.ts';
import type { Arrival, WebSocketDoor } from '../listener.ts';
import { isDirect, isFromOtherSite } from '../request-origin.ts';
import type { SocketLike } from '../socket-like.ts';
import { WebSocketStream } from './websocket-stream.ts';

const VERSION = '13';
const ACCEPT_SUFFIX = '258EAFA5-E914-47DA-95CA-C5AB0DC85B11';

/** Answers a request for a WebSocket, and gives the connection to the door of the first subprotocol that is served. */
export function acceptWebSocket(
  request: IncomingMessage,
  { socket: accepted, ends, tls }: Arrival,
  doors: readonly WebSocketDoor[],
): void {
  const socket: Socket & SocketLike = request.socket;
  if (socket.destroyed) return;
  const header = (name: string): string | undefined => request.headers[name]?.toString();
  const key = header('sec-websocket-key') ?? '';
  if (request.method !== 'GET' || !/^[\w+/]{22}==$/.test(key))
    return refuse(socket, 400, 'a WebSocket needs GET and a Sec-WebSocket-Key');
  if (header('sec-websocket-version') !== VERSION)
    return refuse(socket, 426, `only version ${VERSION} of WebSocket is served`);

  const offered = header('sec-websocket-protocol')?.match(/[^\s,]+/g) ?? [];
  const chosen = choose(offered, doors);
  if (chosen === undefined) {
    const served = doors.flatMap(({ subprotocols }) => subprotocols);
    return refuse(socket, 400, `ask for one of these subprotocols: ${served.join(', ')}`);
  }
  if (!admission.readmit(accepted, 'messaging'))
    return refuse(socket, 503, 'the limit on open files allows no more connections');

  const accept = createHash('sha1').update(`${key}${ACCEPT_SUFFIX}`).digest('base64');
  const lines = ['Upgrade: websocket', 'Connection: Upgrade', `Sec-WebSocket-Accept: ${accept}`];
  if (chosen.subprotocol !== undefined) lines.push(`Sec-WebSocket-Protocol: ${chosen.subprotocol}`);
  socket.write(responseHead(101, lines));

  // A browser lends its place on loopback and its certificate to any page, so another site's page must bring credentials.
  const isOwn = !isFromOtherSite(header);
  accepted.once('close', () => socket.destroy());
  chosen.door.serve({
    socket: accepted,
    ends: { ...ends, isLoopback: ends.isLoopback && isOwn && isDirect(header) },
    upgraded: new WebSocketStream(socket, tls !== undefined, isOwn ? socket.certificate : undefined),
  });
}

/** The client's order chooses the door, and the door's order chooses among its own subprotocols. */
function choose(
  offered: readonly string[],
  doors: readonly WebSocketDoor[],
): { door: WebSocketDoor['door']; subprotocol: string | undefined } | undefined {
  const found =
    offered.length === 0
      ? doors.find(({ isDefault }) => isDefault)
      : offered.flatMap((name) => doors.filter(({ subprotocols }) => subprotocols.includes(name))).at(0);
  return (
    found && { door: found.door, subprotocol: found.subprotocols.find((name) => offered.includes(name)) }
  );
}

export function refuse(socket: Socket, status: number, reason: string): void {
  const lines = [
    'Connection: close',
    'Content-Type: text/plain',
    `Content-Length: ${reason.length}`,
    `Sec-WebSocket-Version: ${VERSION}`,
  ];
  socket.end(responseHead(status, lines) + reason, () => socket.destroy());
}

function responseHead(status: number, lines: readonly string[]): string {
  return [`HTTP/1.1 ${status} ${STATUS_CODES[status]}`, ...lines, '\r\n'].join('\r\n');
}
