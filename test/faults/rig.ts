// A broker that tests reach only as its users do: by its protocols and by HTTP.
import assert from 'node:assert/strict';
import { Server } from '../../src/server/server.ts';
import { embeddedDefaults } from '../../src/server/settings.ts';
import { SystemClock } from '../../src/server/system-clock.ts';
import { FileVolume } from '../../src/storage/journal/file/file-volume.ts';
import { connect, openChannel } from '../support/amqp.ts';
import { httpRequest } from '../support/http.ts';
import { RawPulsar } from '../support/raw-pulsar.ts';
import { SimulatedDisk } from '../support/simulated-disk.ts';

export const DATA = '/data';
export const QUORUM = { arguments: { 'x-queue-type': 'quorum' } };
export const STREAM = { arguments: { 'x-queue-type': 'stream' } };
export const ARCHIVED_STREAM = { arguments: { ...STREAM.arguments, 'x-local-max-bytes': 0 } };

export const payloads = (messages) => messages.map(({ payload }) => payload);

/** Starts at a date of its own, and may run fast, so that what a broker does once a second happens often. */
export class OwnClock extends SystemClock {
  #origin = performance.now();
  #date;
  #speed;

  constructor(speed = 1, date = Date.now()) {
    super();
    this.#speed = speed;
    this.#date = date;
  }

  now() {
    return Math.floor(this.#date + this.#speed * (performance.now() - this.#origin));
  }

  after(delayMs, task) {
    return super.after(delayMs / this.#speed, task);
  }
}

export function newDisk(seed) {
  const disk = new SimulatedDisk(seed);
  disk.put(`${DATA}/lock`, Buffer.alloc(0));
  return disk;
}

/** The ways in to a broker at these URLs. */
export class Clients {
  constructor(t, { amqpUrl, pulsarUrl, streamUrl, mqttUrl, stompUrl, httpUrl }) {
    Object.assign(this, { t, amqpUrl, pulsarUrl, streamUrl, mqttUrl, stompUrl, httpUrl });
  }

  connection(vhost = '/', query = '') {
    return connect(this.t, `${this.amqpUrl}/${encodeURIComponent(vhost)}${query}`);
  }

  async channel(vhost) {
    return openChannel(await this.connection(vhost));
  }

  /** A client of any protocol, from `DOORS`. */
  async door(name) {
    const { DOORS } = await import('../support/doors/index.ts');
    return DOORS[name].open(this.t, this);
  }

  pulsar(login) {
    return RawPulsar.open(this.t, this.pulsarUrl, login);
  }

  /** Gives `undefined` for 404, and throws for any other failure. A path is under `/api` unless it begins with `/`. */
  async http(method, path, body, login = 'guest:guest') {
    const { status, text } = await httpRequest(method, new URL(path, `${this.httpUrl}/api/`), {
      login,
      body,
    });
    if (status === 404) return undefined;
    assert.ok(status < 300, `${method} ${path}: ${status} ${text}`);
    return text === '' ? null : JSON.parse(text);
  }

  /** All that a queue or a stream has not let go of, without changing it. */
  async browse(queue, vhost = '/') {
    const path = `keyway/queues/${encodeURIComponent(vhost)}/${queue}/messages?count=10000`;
    return (await this.http('GET', path))?.messages.filter(({ acked }) => !acked);
  }

  async held(query, vhost = '/') {
    return (await this.http('GET', `keyway/held/${encodeURIComponent(vhost)}/messages?count=10000&${query}`))
      .messages;
  }
}

/** With a `disk` or a `volume`, storage is there. The other options are the server's settings. */
export async function startRig(t, options = {}) {
  const { disk, root = DATA, segmentBytes = 2048, sizes, clock, volume, objectStore, ...settings } = options;
  const log = [];
  const write = (fields, message) => log.push({ ...fields, message });
  const logger = { debug: () => {}, info: write, warn: write, error: write };
  const server = await Server.start(
    { ...embeddedDefaults(), diskFreeLimit: 0, ...settings },
    {
      volume: volume ?? (disk && new FileVolume(disk.mount(), root, logger, segmentBytes)),
      objectStore,
      sizes,
      clock,
      logger,
    },
  );
  const kill = () => server.close().catch(() => {});
  t.after(kill);
  return Object.assign(new Clients(t, server), {
    log,
    server,
    storage: server.broker.storage,
    stop: () => server.close(),
    /** After the disk has cut the process off, this lets go of its sockets. */
    kill,
  });
}
