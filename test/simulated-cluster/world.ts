import { Deferred } from '../../src/support/async/deferred.ts';
import { SMALL_SIZES } from '../support/small-storage.ts';
import { JetStreamModel, NatsServer } from './jetstream-model.ts';
import { Network } from './network.ts';
import { SimulatedNode } from './node.ts';
import { MachineClock, Process, Scheduler } from './scheduler.ts';

/** One simulated cluster, whose shape follows from its seed unless `servers` gives each node's servers by index. */
export class World {
  /** The history, as scripts/cluster/checker/history.js describes it. */
  events = [];
  sessions = 0;
  /** Resolves with the cause if the run cannot go on. */
  aborted = new Deferred();
  #trace;

  constructor(seed, { servers, trace } = {}) {
    const scheduler = (this.scheduler = new Scheduler(seed));
    const { random } = scheduler;
    this.#trace = trace;
    this.network = new Network(scheduler);
    /** Runs what no fault can stop: the elections' timers, for one. */
    this.overseer = new Process(scheduler);
    this.clients = new Process(scheduler, new MachineClock(scheduler));
    this.maxPayloadBytes = random.pick([8 << 10, 1 << 20]);
    this.sizes = random.oneIn(4) ? SMALL_SIZES : undefined;
    const serverCount = servers === undefined && random.oneIn(8) ? 5 : 3;
    this.servers = Array.from({ length: serverCount }, (_, index) => new NatsServer(this, `s${index}`));
    this.jetStream = new JetStreamModel(this);
    const nodeCount = servers?.length ?? random.pick([1, 2, 2, 3, 3, 3, 3, 3, 3, 4, 5]);
    this.nodes = Array.from({ length: nodeCount }, (_, index) => new SimulatedNode(this, 'abcde'[index]));
    this.endpoints = [...this.nodes, ...this.servers];
    const knowsAll = random.oneIn(2);
    for (const [index, node] of this.nodes.entries()) {
      const count = knowsAll ? serverCount : 1 + random.below(serverCount);
      node.servers =
        servers?.[index].map((each) => this.servers[each]) ?? this.shuffled(this.servers).slice(0, count);
    }
    this.log(
      'world',
      this.nodes.map(({ name, servers }) => `${name}: ${servers.map((each) => each.name)}`).join('; '),
    );
  }

  /** The nodes whose clients may suffer from the loss of a server: all, if a node knows that server and fewer than `enough` in all. */
  nodesNeeding(server, enough = 2) {
    const isNeeded = this.nodes.some(({ servers }) => servers.length < enough && servers.includes(server));
    return isNeeded ? this.nodes : [];
  }

  shuffled(items) {
    const left = [...items];
    return items.map(() => left.splice(this.scheduler.random.below(left.length), 1)[0]);
  }

  record(type, fields) {
    // The checker sorts by time, and its sort keeps the order of events that have the same time.
    this.events.push({ type, at: this.scheduler.now, ...fields });
    if (this.#trace !== undefined && type !== 'lane') this.log(type, JSON.stringify(fields) ?? '');
  }

  abort(cause) {
    this.aborted.resolve(cause);
  }

  log(who, text) {
    this.#trace?.(`${(this.scheduler.now / 1000).toFixed(4)} ${who} ${text}`);
  }

  loggerFor(name) {
    const write = (fields, text) => this.#trace && this.log(name, `${text} ${JSON.stringify(fields)}`);
    return { debug: write, info: write, warn: write, error: write };
  }
}
