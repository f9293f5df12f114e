const LATENCY_MS = [0.1, 1];

/** One direction between two endpoints. Like TCP it keeps order, but a fault can make it lose what it carries. */
class Link {
  /** Each count is of the faults in force, since faults overlap. */
  drops = 0;
  holds = 0;
  /** The share of messages that are lost, and the most by which a message is late. */
  losses = [];
  delays = [];
  held = [];
  lastArrival = 0;

  get isOpen() {
    return this.drops + this.holds === 0;
  }
}

/** The links between endpoints, which are the nodes and the NATS servers. An endpoint has an `index` and a `process`. */
export class Network {
  /** Called when some endpoint may have gained or lost another. */
  listeners = [];
  #scheduler;
  #links = [];

  constructor(scheduler) {
    this.#scheduler = scheduler;
  }

  add(endpoint) {
    endpoint.index = this.#links.push([]) - 1;
  }

  link(from, to) {
    return (this.#links[from.index][to.index] ??= new Link());
  }

  /** Whether two endpoints can hold a conversation now. */
  connects(one, other) {
    const areUp = one.process.isRunning && other.process.isRunning;
    return areUp && (one === other || (this.link(one, other).isOpen && this.link(other, one).isOpen));
  }

  /** Runs `task` in the process that `to` has now, when and if the message arrives. */
  send(from, to, task, process = to.process) {
    if (from === to) return task();
    const [link, scheduler] = [this.link(from, to), this.#scheduler];
    if (link.drops > 0 || link.losses.some((share) => scheduler.between(0, 1) < share)) return;
    if (link.holds > 0) return void link.held.push(() => this.send(from, to, task, process));
    let ms = scheduler.between(LATENCY_MS[0], LATENCY_MS[1]);
    for (const most of link.delays) ms += scheduler.between(0, most);
    // Strictly later, because rounding could otherwise swap two arrivals.
    link.lastArrival = Math.max(link.lastArrival + 1e-6, scheduler.now + ms);
    process.after(link.lastArrival - scheduler.now, task);
  }

  /** Cuts links, and returns a function that mends them. What a link `holds` arrives when it is mended. */
  cut(pairs, kind) {
    const links = pairs.map(([from, to]) => this.link(from, to));
    for (const link of links) link[kind]++;
    this.noteChange();
    return () => {
      for (const link of links) link[kind]--;
      for (const link of links) for (const resend of link.held.splice(0)) resend();
      this.noteChange();
    };
  }

  /** Adds to the `losses` or `delays` of links, and returns a function that takes the addition back. */
  degrade(pairs, kind, amount) {
    const lists = pairs.map(([from, to]) => this.link(from, to)[kind]);
    for (const list of lists) list.push(amount);
    return () => {
      for (const list of lists) list.splice(list.indexOf(amount), 1);
    };
  }

  noteChange() {
    for (const listener of this.listeners) listener();
  }
}
