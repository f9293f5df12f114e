// A node's connection to the simulated NATS servers. Its times are those of the real client's settings.
import { ANSWER_TIMEOUT_MS } from '../../src/cluster/jetstream/jetstream.ts';
import type { Transport } from '../../src/cluster/transport.ts';
import { matches } from './jetstream-model.ts';

const PING_EVERY_MS = 400;
const MOST_UNANSWERED_PINGS = 3;
const REDIAL_MS = 250;
const REPLICA_PATIENCE_MS = 200;
const TIMEOUT = new Error('timeout');

/** The watch of the servers' monitoring ports is not simulated: every server syncs, and none reports its room. */
const trustingWatch = () => ({
  replication: { servers: [], journals: new Map(), isHalted: false },
  beforeAppend: async () => {},
  afterAppend: async () => {},
});

export class SimulatedTransport implements Transport {
  subscriptions = [];
  #world;
  #node;
  #process;
  /** The connection in use: its server, and the process that the server had when it took the connection. */
  #session;
  #flushes = new Set();
  #unansweredPings = 0;
  #isClosed = false;
  #pinging;

  constructor(world, node) {
    this.#world = world;
    this.#node = node;
    this.#process = node.process;
    this.servers = node.servers.map(({ name }) => name);
    this.maxPayloadBytes = world.maxPayloadBytes;
    this.streams = this.#streamApi();
  }

  static async open(world, node, waiters) {
    const transport = new SimulatedTransport(world, node);
    await transport.#dialFrom(0, (ms) => waiters.pause(ms));
    transport.#pinging = setInterval(() => transport.#ping(), PING_EVERY_MS);
    return transport;
  }

  get server() {
    return this.#session?.server.name ?? '';
  }

  publish(subject, bytes) {
    const copy = Buffer.from(bytes);
    this.#toServer((entry) => this.#spread(entry, subject, copy));
  }

  subscribe(filter, onMessage) {
    this.subscriptions.push({ filter, onMessage });
  }

  flush() {
    return new Promise((resolve) => {
      if (this.#session === undefined) return resolve();
      const done = () => this.#flushes.delete(done) && resolve();
      this.#flushes.add(done);
      this.#request(ANSWER_TIMEOUT_MS, (_, answer) => answer()).then(done, done);
    });
  }

  async publishThrough(name, subject, bytes) {
    const { network, servers } = this.#world;
    const server = servers.find((each) => each.name === name);
    if (!(await this.#greets(server))) throw TIMEOUT;
    network.send(this.#node, server, () => this.#spread(server, subject, bytes));
  }

  changeServer() {
    if (this.#session === undefined) return;
    const { server } = this.#session;
    this.#hangUp();
    void this.#dialFrom(this.#node.servers.indexOf(server) + 1, (ms) => this.#process.pause(ms));
  }

  async watchServers() {
    return trustingWatch();
  }

  async close() {
    this.#isClosed = true;
    clearInterval(this.#pinging);
    this.#hangUp();
  }

  /** The server passes on a message, or with none says that it is going. */
  takeFrom(server, task) {
    const session = this.#session;
    const arrive = () => session === this.#session && (task ? task() : this.changeServer());
    if (this.#process.isAlive) this.#world.network.send(server, this.#node, arrive, this.#process);
    else server.clients.delete(this);
  }

  #spread(entry, subject, bytes) {
    const { network, servers } = this.#world;
    const isFor = ({ filter }) => matches(filter, subject);
    for (const server of servers) {
      for (const client of server.clients) {
        const subscription = client.subscriptions.find(isFor);
        if (subscription === undefined) continue;
        const deliver = () => subscription.onMessage(bytes, subject);
        network.send(entry, server, () => server.clients.has(client) && client.takeFrom(server, deliver));
      }
    }
  }

  #toServer(task) {
    if (this.#session === undefined) return;
    const { server, process } = this.#session;
    this.#world.network.send(this.#node, server, () => task(server), process);
  }

  #request(timeoutMs, ask) {
    return new Promise((resolve, reject) => {
      const timer = setTimeout(() => reject(TIMEOUT), timeoutMs);
      const settle = (value) => {
        clearTimeout(timer);
        (value instanceof Error ? reject : resolve)(value);
      };
      // The answer's subject follows the client to another server, but an answer on its way does not.
      this.#toServer((entry) =>
        ask(entry, (value) => entry.clients.has(this) && this.takeFrom(entry, () => settle(value))),
      );
    });
  }

  #streamApi() {
    const { jetStream } = this.#world;
    const call = (method, timeoutMs, ...rest) =>
      this.#request(timeoutMs, (entry, answer) => jetStream[method](entry, answer, ...rest));
    const ask = (stream, look) => call('askLeader', ANSWER_TIMEOUT_MS, stream, look);
    const read = (...request) => call('readReplica', REPLICA_PATIENCE_MS, ...request).catch(() => []);
    return {
      add: (...request) => call('add', ANSWER_TIMEOUT_MS, ...request),
      delete: (stream) => call('delete', ANSWER_TIMEOUT_MS, stream),
      purge: (stream, which) => call('purge', ANSWER_TIMEOUT_MS, stream, which),
      stepDown: (...request) => call('stepDown', ANSWER_TIMEOUT_MS, ...request),
      append: (subject, bytes, { expect, timeoutMs }) =>
        call('append', timeoutMs, subject, Buffer.from(bytes), expect),
      askLeader: (stream, place) => ask(stream, (records) => records.find(place)),
      info: (stream) =>
        ask(stream, ({ first, last }, found) => ({
          firstSequence: first,
          lastSequence: last,
          keepsLatestOnly: found.keepsLatestOnly,
          nearFollower: found.followerNamed(this.server)?.name,
        })),
      subjects: (stream, filter) =>
        ask(stream, ({ bySequence }) => {
          const subjects = new Set(Array.from(bySequence.values(), ({ subject }) => subject));
          return [...subjects].filter((subject) => matches(filter, subject));
        }),
      newReader: () => ({ read }),
    };
  }

  #ping() {
    const session = this.#session;
    if (session === undefined) return;
    const isAnswered = session.process.isAlive && this.#world.network.connects(this.#node, session.server);
    this.#unansweredPings = isAnswered ? 0 : this.#unansweredPings + 1;
    if (this.#unansweredPings > MOST_UNANSWERED_PINGS) this.changeServer();
  }

  /** A server that is down refuses at once, and a server that is frozen or cut off is waited for. */
  async #greets(server, pause = (ms) => this.#process.pause(ms)) {
    const connects = () => this.#world.network.connects(this.#node, server);
    const wasThere = connects();
    await pause(wasThere || !server.process.isAlive ? 2 : ANSWER_TIMEOUT_MS);
    return wasThere && connects();
  }

  async #dialFrom(first, pause) {
    const { servers } = this.#node;
    for (let index = first; !this.#isClosed; index++) {
      const server = servers[index % servers.length];
      if ((await this.#greets(server, pause)) && !this.#isClosed) {
        this.#session = { server, process: server.process };
        this.#unansweredPings = 0;
        return void server.clients.add(this);
      }
      if ((index + 1 - first) % servers.length === 0) await pause(REDIAL_MS);
    }
  }

  #hangUp() {
    this.#session?.server.clients.delete(this);
    this.#session = undefined;
    for (const done of this.#flushes) done();
  }
}
