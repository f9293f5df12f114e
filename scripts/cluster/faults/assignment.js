/** Which NATS server each node is on, as the servers tell it. */
export class Assignment {
  #machines;
  /** For each node that is connected, the machine of its server. */
  #serverOf = new Map();

  /** `machines` is the cluster's own list, which may change. */
  constructor(machines) {
    this.#machines = machines;
  }

  get isShared() {
    return new Set(this.#serverOf.values()).size < this.#serverOf.size;
  }

  async read() {
    const running = this.#machines.filter(({ nats }) => nats.pid !== undefined);
    const clients = (await Promise.all(running.map(clientsOf))).flat();
    this.#serverOf.clear();
    for (const machine of this.#machines) {
      // A node also makes brief connections, to probe the other servers.
      const [oldest] = clients
        .filter(({ name }) => name === `keyway ${machine.name}`)
        .sort((a, b) => a.since - b.since);
      if (oldest) this.#serverOf.set(machine, oldest.server);
    }
  }

  serverOf(machine) {
    return this.#serverOf.get(machine);
  }

  /** The machines whose nodes are on a machine's server. */
  nodesOn(server) {
    return this.#machines.filter((machine) => this.serverOf(machine) === server);
  }

  /** Those machines, and the machines whose nodes may return to that server at any moment. */
  usersOf(server) {
    const prefers = ({ node }) => node.startedAs.some((word) => word.startsWith(`--nats=${server.natsUrl}`));
    return [...new Set([...this.nodesOn(server), ...this.#machines.filter(prefers)])];
  }

  toString() {
    return Array.from(this.#serverOf, ([machine, server]) => `${machine.name}>${server.name}`).join(' ');
  }
}

async function clientsOf(server) {
  const { connections } = await (await fetch(`${server.monitorUrl}/connz`)).json();
  return connections.map(({ name, start }) => ({ name, since: Date.parse(start), server }));
}
