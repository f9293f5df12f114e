import { setTimeout as sleep } from 'node:timers/promises';
import amqp from 'amqplib';
import { consume, visit } from './consumers.js';
import { DEDUPLICATED, EXCHANGES, LANES, lanesOf, QUEUES } from './lanes.js';
import { Link } from './link.js';
import { processInTransactions } from './processors.js';
import { BOUND_EXCHANGE, declare, publish } from './publishers.js';
import { pulsarClients } from './pulsar-clients.js';

/** guest is admitted from loopback only. */
export const LOGIN = { user: 'proof', password: 'only-inside-the-namespace' };

const TRANSACTIONS_END_MS = 60_000;
const POLL_MS = 500;

/** All the clients of a run. Each AMQP client stays with one node. */
export class Traffic {
  #history;
  #machines;
  #onCrash;
  #links = [];
  #pulsarClients = new Map();
  #declared = [];
  #stopped = new AbortController();

  /** `machines` is the cluster's own list, which may change. */
  constructor(history, machines, onCrash) {
    this.#history = history;
    this.#machines = machines;
    this.#onCrash = onCrash;
  }

  /** The machines that have clients. */
  get machines() {
    return [...this.#pulsarClients.keys()];
  }

  async start() {
    for (const lane of LANES) this.#history.record('lane', lane);
    await this.#declareTopology();
    await Promise.all(this.#machines.map((machine) => this.startOn(machine)));
  }

  async startOn(machine) {
    const [history, stopped] = [this.#history, this.#stopped.signal];
    const neighbour = this.#machines.at(this.#machines.indexOf(machine) - 1);
    const [publishing, consuming] = [this.#link(machine), this.#link(machine)];
    for (const lane of lanesOf('amqp')) publish(history, publishing, lane, stopped);
    declare(history, this.#link(machine), this.#link(neighbour), this.#declared, stopped);
    for (const [lane, each] of subscriptions({ isLate: false })) consume(history, consuming, lane, each);
    void this.#processOn(this.#link(machine));
    const daemon = pulsarClients(history, machine, LOGIN).on('crash', this.#onCrash);
    this.#pulsarClients.set(machine, daemon);
    await daemon.start();
  }

  /** For a machine that is gone for good. */
  async stopOn(machine) {
    for (const link of this.#links) if (link.machine === machine.name) link.close();
    await this.#pulsarClients.get(machine).kill();
    this.#pulsarClients.delete(machine);
  }

  stopPublishing() {
    this.#stopped.abort();
    for (const { pid } of this.#pulsarClients.values()) if (pid !== undefined) process.kill(pid, 'SIGUSR1');
  }

  /** Reads what has had no consumer so far. */
  async readTheRest() {
    // A transaction whose client was lost keeps its messages until its timeout.
    const open = async () => (await this.#request('GET', '/api/keyway/transactions')).map(({ id }) => id);
    const [left, deadline] = [new Set(await open()), Date.now() + TRANSACTIONS_END_MS];
    for (; (await open()).some((id) => left.has(id)); await sleep(POLL_MS))
      if (Date.now() > deadline) throw new Error('a transaction has not ended');
    for (const [index, [lane, each]] of subscriptions({ isLate: true }).entries()) {
      const machine = this.#machines[index % this.#machines.length];
      consume(this.#history, this.#link(machine, each.vhost), lane, each);
    }
    await this.#connected(async (connection) => {
      await (await connection.createChannel()).bindQueue('replayed', 'nowhere', '');
      await this.#request('POST', '/api/keyway/held/%2F/replay?exchange=nowhere');
      await visit(this.#history, connection, this.#declared);
    });
  }

  async close() {
    await Promise.all(this.machines.map((machine) => this.stopOn(machine)));
  }

  async #declareTopology() {
    await this.#connected(async (connection) => {
      const channel = await connection.createChannel();
      for (const [name, args] of Object.entries(QUEUES)) await channel.assertQueue(name, { arguments: args });
      for (const [exchange, queues] of Object.entries(EXCHANGES)) {
        await channel.assertExchange(exchange, 'fanout');
        for (const queue of queues) await channel.bindQueue(queue, exchange, '');
      }
      await channel.assertExchange(BOUND_EXCHANGE, 'direct');
    });
    await this.#request('POST', `/admin/v2/namespaces/${DEDUPLICATED}/deduplication`, 'true');
  }

  /** A run that begins with an earlier release has atomic commits only once every node has been upgraded. */
  async #processOn(link) {
    const nodes = () => this.#request('GET', '/api/nodes').catch(() => []);
    while (!(await nodes()).some((node) => node.cluster_feature_level > 1)) await sleep(POLL_MS);
    for (const lane of lanesOf('amqp')) if (lane.isProcessed) processInTransactions(link, lane);
  }

  #link(machine, vhost) {
    const link = new Link(this.#history, machine.name, urlOf(machine, vhost));
    this.#links.push(link);
    return link;
  }

  async #connected(work) {
    const connection = await amqp.connect(urlOf(this.#machines[0]), { noDelay: true });
    connection.on('error', () => {});
    await work(connection);
    await connection.close();
  }

  async #request(method, path, body) {
    const { host, ports } = this.#machines[0];
    const authorization = `Basic ${btoa(`${LOGIN.user}:${LOGIN.password}`)}`;
    const headers = { authorization, 'content-type': 'application/json' };
    const response = await fetch(`http://${host}:${ports.http}${path}`, { method, headers, body });
    if (!response.ok) throw new Error(`${method} ${path} gave ${response.status}: ${await response.text()}`);
    return method === 'GET' ? response.json() : undefined;
  }
}

export function urlOf({ host, ports }, vhost = '/') {
  return `amqp://${LOGIN.user}:${LOGIN.password}@${host}:${ports.amqp}/${encodeURIComponent(vhost)}`;
}

/** The subscriptions that AMQP consumers read, each with its lane. */
function subscriptions({ isLate }) {
  return LANES.flatMap((lane) =>
    lane.subscriptions
      .filter((each) => each.queue && isLate === Boolean(each.isLate))
      .map((each) => [lane, each]),
  );
}
