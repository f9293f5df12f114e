import assert from 'node:assert/strict';
import amqp from 'amqplib';
import { consume, visit } from './consumers.js';
import { goClients } from './go-clients.js';
import { DEDUPLICATED, EXCHANGES, LANES, QUEUES } from './lanes.js';
import { DOORS, Link } from './link.js';
import { fetchFrom, urlOf } from './login.js';
import { insist } from './operator.js';
import { processInTransactions } from './processors.js';
import { BOUND_EXCHANGE, declare, publish } from './publishers.js';

/** All the clients of a run. A client has a `role`, a `door`, a `lane` and, if it is a consumer, a `subscription`. */
export class Traffic {
  /** The lanes that have been started. */
  lanes = [];
  #history;
  #machines;
  #onCrash;
  /** For each machine that has clients, their `links` by purpose and their Go `daemons`. */
  #clients = new Map();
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
    return [...this.#clients.keys()];
  }

  /** Starts the lanes of these feature levels on every machine. */
  async start(...levels) {
    const lanes = LANES.filter(({ level }) => levels.includes(level));
    for (const lane of lanes) this.#history.record('lane', lane);
    await this.#declareTopology(levels, lanes);
    // An MQTT subscription gets only what is published after it was made.
    const [early, rest] = [true, false].map((isEarly) =>
      clientsOf(lanes).filter(({ role, door }) => isEarly === (role === 'consumer' && door === 'mqtt')),
    );
    for (const clients of [early, rest])
      await Promise.all(this.#machines.map((machine) => this.#run(machine, clients)));
    this.lanes.push(...lanes);
  }

  startOn(machine) {
    return this.#run(machine, clientsOf(this.lanes));
  }

  /** For a machine that is gone for good. */
  async stopOn(machine) {
    const { links, daemons } = this.#clients.get(machine);
    for (const link of links.values()) link.close();
    await Promise.all(daemons.map((daemon) => daemon.kill()));
    this.#clients.delete(machine);
  }

  stopPublishing() {
    this.#stopped.abort();
    for (const { daemons } of this.#clients.values())
      for (const { pid } of daemons) if (pid !== undefined) process.kill(pid, 'SIGUSR1');
  }

  /** Reads what has had no consumer so far. */
  async readTheRest({ hasArchive }) {
    await Promise.all([this.#transactionsEnd(), this.#compact().then(() => hasArchive && this.#archived())]);
    await this.#connected(async (connection) => {
      await (await connection.createChannel()).bindQueue('replayed', 'nowhere', '');
      await this.#request('POST', '/api/keyway/held/%2F/replay?exchange=nowhere');
      await visit(this.#history, connection, this.#declared);
    });
    // These come last, since their deliveries can keep this process too busy for a handshake.
    const late = consumersOf(this.lanes, { isLate: true });
    const machines = this.#machines;
    await Promise.all(
      machines.map((machine, place) =>
        this.#run(
          machine,
          late.filter((_, index) => index % machines.length === place),
        ),
      ),
    );
  }

  async close() {
    await Promise.all(this.machines.map((machine) => this.stopOn(machine)));
  }

  /** Resolves when the consumers have subscribed. */
  async #run(machine, clients) {
    const [history, stopped] = [this.#history, this.#stopped.signal];
    const starts = [];
    for (const { role, door, lane, subscription } of clients.filter((each) => each.door in DOORS)) {
      if (subscription?.roams && machine !== this.#machines[0]) continue;
      const link = this.#link(machine, role, door, subscription?.vhost);
      if (role === 'publisher') publish(history, link, lane, stopped);
      else if (role === 'processor') processInTransactions(link, lane);
      else if (role === 'consumer') starts.push(consume(history, link, lane, subscription));
      else declare(history, link, this.#neighbourLink(machine), this.#declared, stopped);
    }
    const inGo = clients.filter(({ door }) => !(door in DOORS));
    if (inGo.length > 0) {
      const daemon = goClients(history, machine, inGo).on('crash', this.#onCrash);
      this.#clientsOn(machine).daemons.push(daemon);
      starts.push(daemon.start());
    }
    await Promise.all(starts);
  }

  async #declareTopology(levels, lanes) {
    await this.#connected(async (connection) => {
      const channel = await connection.createChannel();
      const queues = levels.flatMap((level) => Object.entries(QUEUES[level]));
      for (const [name, args] of queues) await channel.assertQueue(name, { arguments: args });
      for (const [exchange, bound] of Object.entries(EXCHANGES)) {
        await channel.assertExchange(exchange, 'fanout');
        for (const queue of bound) await channel.bindQueue(queue, exchange, '');
      }
      for (const { lane, exchange, bound = [] } of lanes)
        for (const queue of bound) await channel.bindQueue(queue, exchange, `${lane}.*`);
      await channel.assertExchange(BOUND_EXCHANGE, 'direct');
    });
    await this.#request('POST', `/admin/v2/namespaces/${DEDUPLICATED}/deduplication`, 'true');
    for (const { topic } of lanes.filter(isBetweenDoors))
      await this.#request(
        'POST',
        `/admin/v2/persistent/public/default/${topic}/deduplicationEnabled`,
        'true',
      );
  }

  /** A transaction whose client was lost keeps its messages until its timeout. */
  async #transactionsEnd() {
    const open = async () => (await this.#request('GET', '/api/keyway/transactions')).map(({ id }) => id);
    const left = new Set(await open());
    await insist(async () =>
      assert.ok(!(await open()).some((id) => left.has(id)), 'a transaction has not ended'),
    );
  }

  async #compact() {
    this.#history.record('compact');
    for (const { topic } of this.lanes.filter(({ isCompacted }) => isCompacted))
      await this.#request('POST', `/api/keyway/queues/%2F/${topic}/compact`);
  }

  async #archived() {
    for (const { lane, topic } of this.lanes.filter(isBetweenDoors)) {
      await insist(async () => {
        const { archived_bytes: bytes } = await this.#request('GET', `/api/queues/%2F/${topic}`);
        assert.ok(bytes > 0, `nothing of ${topic} is in the archive`);
        this.#history.record('archived', { lane, bytes });
      });
    }
  }

  #clientsOn(machine) {
    if (!this.#clients.has(machine)) this.#clients.set(machine, { links: new Map(), daemons: [] });
    return this.#clients.get(machine);
  }

  #link(machine, role, door, vhost) {
    const { links } = this.#clientsOn(machine);
    const purpose = `${role} ${door} ${vhost}`;
    if (!links.has(purpose))
      links.set(purpose, new Link(this.#history, door, { machine, machines: this.#machines, vhost }));
    return links.get(purpose);
  }

  /** A link of this machine's declarer to the machine before. */
  #neighbourLink(machine) {
    const neighbour = this.#machines.at(this.#machines.indexOf(machine) - 1);
    return this.#link(neighbour, `guest from ${machine.name}`, 'amqp');
  }

  async #connected(work) {
    const connection = await amqp.connect(urlOf(this.#machines[0]), { noDelay: true });
    connection.on('error', () => {});
    await work(connection);
    await connection.close();
  }

  async #request(method, path, body) {
    const text = await (await fetchFrom(this.#machines[0], method, path, body)).text();
    return method === 'GET' ? JSON.parse(text) : undefined;
  }
}

/** Whether a lane is a stream that several doors write to. */
const isBetweenDoors = ({ doors }) => doors.includes('stream');

function consumersOf(lanes, { isLate }) {
  return lanes.flatMap((lane) =>
    lane.subscriptions
      .filter((each) => !each.isVisited && isLate === Boolean(each.isLate))
      .map((subscription) => ({ role: 'consumer', door: subscription.door, lane, subscription })),
  );
}

/** The clients that each machine has until the end. */
function clientsOf(lanes) {
  return [
    ...consumersOf(lanes, { isLate: false }),
    ...lanes.flatMap((lane) => [
      ...lane.doors.map((door) => ({ role: 'publisher', door, lane })),
      ...lane.processors.map((door) => ({ role: 'processor', door, lane })),
      ...(lane.lane === 'declares' ? [{ role: 'declarer', door: 'amqp', lane }] : []),
    ]),
  ];
}
