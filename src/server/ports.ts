// The settings that say where each door listens, and the listeners that they amount to.
import { isIPv6 } from 'node:net';
import { listDoors } from './protocols.ts';

export const OFF = 'off';

/** Inferring the types keeps the protocols' own types out of the package's declarations. */
const DOOR_NAMES = listDoors().map(({ name }) => name);
const TLS_NAMES = listDoors().map(({ tlsName }) => tlsName);
export type DoorName = (typeof DOOR_NAMES)[number];
type TlsName = (typeof TLS_NAMES)[number];

/** A number, of which 0 picks a free port; `ADDRESS:PORT`, for an address other than `host`; or `off`. */
export type Port = number | `${string}:${number}` | typeof OFF;
/** `amqpPort`, `httpPort` and so on, and for TLS beside plain text `amqpsPort`, `httpsPort` and so on. */
export type Ports = Record<`${DoorName}Port`, Port> & Partial<Record<`${TlsName}Port`, Port | undefined>>;
/**
 * Each is ready for a client's `connect`. `amqpUrl` and its like are for the door's own port or, if that is off, for its
 * TLS port, and are absent if both are off. `amqpsUrl` and its like are there if the door has TLS on either port.
 */
export type Urls = Readonly<Record<`${DoorName}Url`, string> & Partial<Record<`${TlsName}Url`, string>>>;

export interface PlannedListener {
  readonly door: DoorName;
  readonly setting: keyof Ports;
  readonly isSecure: boolean;
  readonly host: string;
  readonly port: number;
}

/** A door's own port comes first. With `tlsOnly`, it speaks TLS if there is a certificate and no other port for TLS. */
export function planListeners(
  settings: Ports & { host: string; tlsCert?: string | undefined; tlsOnly: boolean },
): PlannedListener[] {
  return listDoors().flatMap(({ name: door, tlsName }) => {
    const plan = (setting: keyof Ports, isSecure: boolean): PlannedListener[] => {
      const { host = settings.host, port } = splitPort(settings[setting] ?? OFF) ?? {};
      return port === undefined ? [] : [{ door, setting, isSecure, host, port }];
    };
    const secure = plan(`${tlsName}Port`, true);
    return [
      ...plan(`${door}Port`, settings.tlsOnly && settings.tlsCert !== undefined && secure.length === 0),
      ...secure,
    ];
  });
}

/** Gives `undefined` for text that is no `Port`. */
export function parsePort(text: string): Port | undefined {
  if (text.toLowerCase() === OFF) return OFF;
  const parts = splitPort(text);
  return parts?.host === undefined ? parts?.port : (text as Port);
}

function splitPort(given: number | string): { host: string | undefined; port: number } | undefined {
  const [, ipv6, name, port] = /^(?:(?:\[(.+)]|([\w.-]+)):)?(\d+)$/.exec(String(given)) ?? [];
  // In `5672:5672`, as Docker maps ports, the resolver would take the first number for an address.
  const isValid = Number(port) <= 0xffff && (ipv6 === undefined ? !/^\d+$/.test(name) : isIPv6(ipv6));
  return isValid ? { host: ipv6 ?? name, port: Number(port) } : undefined;
}
