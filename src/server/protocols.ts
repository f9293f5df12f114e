import type { ServedProtocol } from '../http/context.ts';
import { loadFormat, registerFormat } from '../message/formats.ts';
import { AMQP_091 } from '../protocols/amqp091/protocol.ts';
import { AMQP_10 } from '../protocols/amqp10/protocol.ts';
import { MQTT } from '../protocols/mqtt/protocol.ts';
import { PULSAR } from '../protocols/pulsar/protocol.ts';
import type { GuestProtocol, Protocol } from '../protocols/shared/protocol.ts';
import { STOMP } from '../protocols/stomp/protocol.ts';
import { STREAM } from '../protocols/stream/protocol.ts';

const LIST = [AMQP_091, PULSAR, STREAM, MQTT, STOMP];

export type ProtocolName = (typeof LIST)[number]['name'];

/** Settings, listeners, URLs, advertised ports, stored formats, admin routes and metrics all derive from this list. */
export const PROTOCOLS: readonly (Protocol & ServedProtocol & { readonly name: ProtocolName })[] = LIST;

/** The protocols that share another protocol's port. */
export const GUESTS: readonly GuestProtocol[] = [AMQP_10];

const HTTP = {
  name: 'http' as const,
  tlsName: 'https' as const,
  title: 'the HTTP API and metrics',
  defaultPort: 15672,
  scheme: 'http',
  tlsScheme: 'https',
};

const METRICS = {
  name: 'metrics' as const,
  tlsName: 'metricsTls' as const,
  title: 'metrics alone, with no login',
  scheme: 'http',
  tlsScheme: 'https',
};

/** RabbitMQ has a port for each protocol over WebSocket, and its clients are set up for those ports. */
export const WEB_DOORS = [
  {
    name: 'webMqtt',
    tlsName: 'webMqttTls',
    carries: 'mqtt',
    title: 'MQTT over WebSocket alone',
    scheme: 'ws',
    tlsScheme: 'wss',
  },
  {
    name: 'webStomp',
    tlsName: 'webStompTls',
    carries: 'stomp',
    title: 'STOMP over WebSocket alone',
    scheme: 'ws',
    tlsScheme: 'wss',
  },
] as const;

const OTHER_DOORS = [HTTP, METRICS, ...WEB_DOORS];

type DoorNames = Pick<(typeof LIST | typeof OTHER_DOORS)[number], 'name' | 'tlsName'>;
export type DoorDescription = DoorNames & Pick<Protocol, keyof typeof HTTP | 'hasCredentialsInUrl'>;

/** A door is a protocol, the HTTP API, or a part of that API. */
export const listDoors = (): DoorDescription[] => [...LIST, ...OTHER_DOORS];

/** Call this before reading any stored message. */
export async function registerFormats(): Promise<void> {
  for (const { format, loadView } of [...PROTOCOLS, ...GUESTS]) registerFormat(format, loadView);
  await loadFormat(AMQP_091.format.id);
}
