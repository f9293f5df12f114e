// The other ways into the HTTP API, besides its own ports.
import type { Login } from '../broker/access/principal.ts';
import type { WebSocketDoor } from '../protocols/shared/listener.ts';

export interface SideDoor {
  /** The paths that are served. */
  readonly paths: RegExp;
  /** Who a client with no credentials is taken to be. */
  readonly login?: Login;
  readonly webSocketDoors: readonly WebSocketDoor[];
}

const loginOf = (name: string, scopes: string[]): Login => ({
  user: { source: 'listener', name, scopes },
  method: 'listener',
});

export const CONTROL_SOCKET: SideDoor = {
  paths: /^/,
  login: loginOf('control-socket', ['tag:administrator', 'configure:*/*', 'write:*/*', 'read:*/*']),
  webSocketDoors: [],
};

export const METRICS_PORT: SideDoor = {
  paths: /^\/metrics(\/|$)/,
  login: loginOf('metrics-port', ['tag:monitoring']),
  webSocketDoors: [],
};

export const webSocketPort = (door: WebSocketDoor | undefined): SideDoor => ({
  paths: /^\/healthz$/,
  webSocketDoors: door === undefined ? [] : [door],
});
