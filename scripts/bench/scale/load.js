import { execFileSync } from 'node:child_process';
import { once, setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { AmqpClient } from '../../../dist/protocols/amqp091/client/client.js';
import { NumberedBody } from '../../../dist/tools/bench/body.js';
import { Harness } from '../../../dist/tools/bench/harness.js';
import { DEFAULT_BODY_SIZE, DEFAULT_TYPE } from '../../../dist/tools/bench/settings.js';
import { Topology } from '../../../dist/tools/bench/topology.js';
import { cpuSecondsOf, diskBytes, statusBytes } from '../usage.js';

export const MILLION = 1_000_000;

/** One case's clients on one broker, and what the kernel says of that broker. A megabyte is a million bytes. */
export class Load {
  keyway;
  /** Aborted once the case is over, for whatever reason. */
  signal;
  #ending = new AbortController();
  #clients = [];
  /** By size. They are shared, so that one harness can read what another published. */
  #bodies = new Map();

  constructor(keyway, interruption) {
    this.keyway = keyway;
    this.signal = AbortSignal.any([interruption, this.#ending.signal]);
    setMaxListeners(0, this.signal);
  }

  /** The first failure of any client ends the case. */
  async run(work) {
    const failure = once(this.signal, 'abort').then(() => Promise.reject(this.signal.reason));
    return Promise.race([work(this), failure]).finally(() => this.#ending.abort());
  }

  fail = (error) => this.#ending.abort(error);

  connect = async () => {
    const client = await this.connectUntil(this.signal);
    this.#clients.push(client);
    return client;
  };

  /** The signal drops the socket. */
  connectUntil(signal) {
    return AmqpClient.connect(this.keyway.amqpUrl, { onError: this.fail, signal });
  }

  disconnect() {
    return Promise.all(this.#clients.splice(0).map((client) => client.close()));
  }

  /** The publishers and checking readers of `keyway bench`, for so many messages. */
  async harness(count, { type = DEFAULT_TYPE, size = DEFAULT_BODY_SIZE } = {}) {
    if (!this.#bodies.has(size)) this.#bodies.set(size, new NumberedBody(size));
    const topology = new Topology(await this.channel(), type);
    const settings = { count, type, size, pid: this.keyway.pid };
    return new Harness(settings, topology, this.connect, this.signal, this.#bodies.get(size));
  }

  limitDescriptors(most) {
    execFileSync('prlimit', [`--pid=${this.keyway.pid}`, `--nofile=${most}`]);
  }

  async channel() {
    return (await this.connect()).openChannel();
  }

  /** Calls the HTTP API. A body that is not yet a buffer is sent as JSON. */
  async request(method, path, body, accept = '*/*') {
    const { origin, username, password } = new URL(this.keyway.httpUrl);
    const headers = {
      authorization: `Basic ${btoa(`${username}:${password}`)}`,
      'content-type': 'application/json',
      accept,
    };
    const bytes = Buffer.isBuffer(body) ? body : JSON.stringify(body);
    const response = await fetch(origin + path, { method, headers, body: bytes });
    if (!response.ok) throw new Error(`${method} ${path} was answered with ${response.status}`);
    return response.text();
  }

  sleep(ms) {
    return sleep(ms, undefined, { signal: this.signal });
  }

  /** Does a step again and again, with a rest between, until the case is over. */
  repeat(restMs, step) {
    const loop = async () => {
      for (let round = 0; ; round++) {
        await step(round);
        await this.sleep(restMs);
      }
    };
    loop().catch(this.fail);
  }

  get residentMb() {
    return statusBytes(this.keyway.pid, 'VmRSS') / MILLION;
  }

  /** Since the broker started. */
  get peakMb() {
    return statusBytes(this.keyway.pid, 'VmHWM') / MILLION;
  }

  get cpuSeconds() {
    return cpuSecondsOf(this.keyway.pid);
  }

  get diskMb() {
    return diskBytes(this.keyway.dataDir) / MILLION;
  }
}
