import type { Server } from 'node:net';
import { hostname } from 'node:os';
import { GUEST } from '../broker/access/users.ts';
import type { Broker } from '../broker/broker.ts';
import { advertisementOf, type NodeAddresses } from '../broker/cluster/nodes.ts';
import { isAnyAddress, isSuspendable } from '../broker/listeners.ts';
import { authorityOf, parseNetworks } from '../protocols/shared/addresses.ts';
import { type Door, Listener } from '../protocols/shared/listener.ts';
import { requiringCertificates, type TlsSource } from '../protocols/shared/server-tls.ts';
import { describeError, RefusedError } from '../support/errors.ts';
import { openControlSocket } from './control-socket.ts';
import { type DoorName, type PlannedListener, planListeners, type Ports, type Urls } from './ports.ts';
import { listDoors } from './protocols.ts';
import type { Settings } from './settings.ts';

interface OpenListener extends PlannedListener {
  /** What `host` resolved to. */
  readonly address: string;
  readonly listener: Listener;
}

/** A run's doors, and the ports that the settings give them. */
export class Listeners {
  readonly #settings: Settings;
  readonly #broker: Broker;
  readonly #tls: TlsSource | undefined;
  readonly #doors: Door[] = [];
  readonly #open: OpenListener[] = [];
  #controlSocket: Server | undefined;
  #isClosed = false;

  constructor(settings: Settings, broker: Broker, tls: TlsSource | undefined) {
    this.#settings = settings;
    this.#broker = broker;
    this.#tls = tls;
  }

  /** Settings that would open the same ports again, where the given settings may have had 0. */
  get ports(): Partial<Ports> {
    return Object.fromEntries(
      this.#open.map(({ setting, host, port }) => [setting, authorityOf(host, port)]),
    );
  }

  get urls(): Urls {
    const credentials = this.#broker.users.get(GUEST) === undefined ? '' : `${GUEST}:${GUEST}@`;
    const urls: Record<string, string> = {};
    for (const { door, isSecure, address, port } of this.#open) {
      const { scheme, tlsScheme, tlsName, hasCredentialsInUrl } = listDoors().find(
        ({ name }) => name === door,
      )!;
      const authority = authorityOf(isAnyAddress(address) ? '127.0.0.1' : address, port);
      const url = `${isSecure ? tlsScheme : scheme}://${hasCredentialsInUrl ? credentials : ''}${authority}`;
      urls[`${door}Url`] ??= url;
      if (isSecure) urls[`${tlsName}Url`] = url;
    }
    return urls as Urls;
  }

  /** Where a cluster's other nodes send clients. */
  get advertisement(): NodeAddresses {
    const { advertisedHost, host: usualHost } = this.#settings;
    const named = (host: string, address = host): string =>
      advertisedHost ?? (isAnyAddress(address) ? hostname() : host);
    return advertisementOf(
      named(usualHost),
      this.#open.map(({ door, isSecure, host, address, port }) => ({
        door,
        isSecure,
        host: named(host, address),
        port,
      })),
    );
  }

  /** Opens the door's ports, of which there may be none. */
  async add(name: DoorName, door: Door): Promise<void> {
    const { logger, capacity, listeners } = this.#broker;
    const { proxyProtocol, tlsClientRequired } = this.#settings;
    const proxies = proxyProtocol && parseNetworks(proxyProtocol);
    const tls = tlsClientRequired.includes(name) ? requiringCertificates(this.#tls!) : this.#tls;
    this.#doors.push(door);
    for (const planned of planListeners(this.#settings).filter((each) => each.door === name)) {
      const { isSecure, host } = planned;
      const listener = await Listener.open(door, {
        host,
        port: planned.port,
        logger,
        capacity,
        tls: isSecure ? tls : undefined,
        proxies,
        isSuspended: this.#broker.areListenersSuspended && isSuspendable(name),
      });
      const { address, port } = listener.address;
      this.#open.push({ ...planned, address, port, listener });
      listeners.push({ door: name, isSecure, host: address, port });
    }
  }

  async addControlSocket(path: string, door: Door): Promise<void> {
    this.#controlSocket = await openControlSocket(path, door);
  }

  /** A suspended port is closed, so that a load balancer sends its clients elsewhere. */
  async setSuspended(isSuspended: boolean): Promise<void> {
    for (const { door, listener } of this.#open) {
      if (!isSuspendable(door) || this.#isClosed) continue;
      if (isSuspended) listener.suspend();
      else
        await listener.resume().catch((error: unknown) => {
          throw new RefusedError('unavailable', describeError(error));
        });
    }
    this.#broker.areListenersSuspended = isSuspended;
  }

  /** The connections stop using the broker at once. Resolves when their sockets have closed. */
  close(): Promise<unknown> {
    this.#isClosed = true;
    const closed = Promise.all(this.#open.map(({ listener }) => listener.close()));
    this.#controlSocket?.close();
    for (const door of this.#doors) door.close();
    return closed;
  }
}
