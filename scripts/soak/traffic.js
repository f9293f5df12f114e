import { setTimeout as sleep } from 'node:timers/promises';
import * as amqp from './clients/amqp.js';
import * as amqp10 from './clients/amqp10.js';
import * as http from './clients/http.js';
import * as mqtt from './clients/mqtt.js';
import * as pulsar from './clients/pulsar.js';
import * as silent from './clients/silent.js';
import * as stomp from './clients/stomp.js';
import * as stream from './clients/stream.js';
import { Ledger } from './ledger.js';
import { Scope } from './scope.js';
import { declareTopology } from './topology.js';

/**
 * A protocol's `read` resolves once it is subscribed, and its connection stays for the whole soak, as does that of
 * `publish`. `visit` is a client that comes, uses names of its own, and goes.
 */
const CLIENTS = { amqp, amqp10, stream, pulsar, mqtt, stomp, http, silent };
export const CLIENT_NAMES = Object.keys(CLIENTS);

const VISIT_REST_MS = 3000;
const RETRY_MS = 1000;
const DRAIN_MS = 60_000;

/** All the clients of a soak. A client that fails is counted, and starts again. */
export class Traffic {
  ledger = new Ledger();
  isFinishing = false;
  #isStopped = false;
  #machines;
  #options;
  #scopes = new Set();
  #writers = [];
  #visits = {};
  #failures = 0;

  constructor(machines, options) {
    this.#machines = machines;
    this.#options = options;
  }

  anyMachine() {
    return this.#machines[Math.floor(Math.random() * this.#machines.length)];
  }

  /** Varies the rest, so that the clients meet each other in ever new ways. */
  paced(restMs) {
    return ((0.5 + Math.random()) * restMs) / this.#options.pace;
  }

  async start() {
    await this.#live(declareTopology, 0);
    const clients = Object.entries(CLIENTS);
    await Promise.all(clients.flatMap(([name, { read }]) => (read ? this.#startReader(name, read) : [])));
    for (const [name, { publish, visit }] of clients) {
      if (publish) this.#writers.push(this.#loop(`${name} publisher`, publish, () => !this.isFinishing));
      if (!this.#options.only.includes(name)) continue;
      this.#visits[name] = 0;
      const counted = (scope) => visit(scope).then(() => this.#visits[name]++);
      this.#writers.push(this.#loop(`${name} visitor`, counted, () => !this.isFinishing));
    }
  }

  /** Stops publishing, and gives the readers time to catch up. */
  async finish() {
    this.isFinishing = true;
    await Promise.all(this.#writers);
    const deadline = performance.now() + DRAIN_MS;
    while (this.ledger.missing().length > 0 && performance.now() < deadline) await sleep(100);
    for (const { id, readers } of this.ledger.missing().slice(0, 20))
      console.error(`message ${id} did not reach ${[...readers].join(', ')}`);
  }

  stop() {
    this.isFinishing = this.#isStopped = true;
    for (const scope of this.#scopes) scope.close();
  }

  figures() {
    const { ledger } = this;
    return [
      { title: 'confirmed messages', value: ledger.confirmed, atLeast: 1 },
      { title: 'arrivals that were checked', value: ledger.arrivals },
      { title: 'confirmed messages that did not arrive', value: ledger.missing().length, atMost: 0 },
      { title: 'uncommitted messages that arrived', value: ledger.uncommittedArrivals, atMost: 0 },
      ...Object.entries(this.#visits).map(([name, value]) => ({
        title: `${name} visits`,
        value,
        atLeast: 1,
      })),
      { title: 'failures of clients', value: this.#failures, atMost: 0 },
    ];
  }

  /** Only a failure before the first subscription rejects. */
  #startReader(name, read) {
    return new Promise((resolve, reject) => {
      const reader = async (scope) => {
        scope.defer(() => reject(scope.signal.reason));
        await read(scope);
        resolve();
        await scope.stay();
      };
      void this.#loop(`${name} reader`, reader, () => !this.#isStopped);
    });
  }

  async #loop(title, client, goesOn) {
    for (let round = 0; goesOn(); round++) {
      try {
        await this.#live(client, round);
        await sleep(this.paced(VISIT_REST_MS));
      } catch (error) {
        if (this.#isStopped) return;
        this.#failures++;
        console.error(`${new Date().toISOString()} the ${title} failed in round ${round}: ${error?.message}`);
        await sleep(RETRY_MS);
      }
    }
  }

  async #live(client, round) {
    const scope = new Scope(this, round);
    this.#scopes.add(scope);
    await scope.run(client).finally(() => this.#scopes.delete(scope));
  }
}
