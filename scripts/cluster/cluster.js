// Three or more machines, each a Keyway node and a NATS server, as child processes.
import { mkdir, mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { Daemon } from './daemon.js';
import { natsProgram } from './nats-program.js';
import { freePorts } from './ports.js';

export const NAMES = ['a', 'b', 'c'];

const BUILT_MAIN = fileURLToPath(new URL('../../dist/cli/main.js', import.meta.url));
const ELECTION_TIMEOUT_MS = 60_000;

export class Cluster {
  /** Each machine has `name`, `folder`, `dataDir`, the daemons `nats` and `node`, and their URLs. */
  machines = [];
  #isTemporary;
  #options;

  /**
   * Lays the cluster out and starts nothing. All options may be left out.
   * - `folder` holds data and logs. By default it is a temporary folder, which `stop` removes.
   * - `places` has for each machine its `host` and its `ports`. A place may have `enter`, a prefix for its commands;
   *   `servers`, the names of the NATS servers that its node uses, in order; and `routing`, which is merged into the
   *   `cluster` block of its NATS server.
   * - `main` is the `keyway` command's file, and `flags` are further flags for `serve`.
   * - With `opensEveryDoor` the nodes also listen at their `streamUrl`, `mqttUrl` and `stompUrl`.
   * - `threadsOf` gives the `--threads` of a machine's node.
   * - `natsSettings` and `jetstreamSettings` are merged into each server's configuration.
   */
  static async prepare({ folder, places, ...options } = {}) {
    const cluster = new Cluster();
    cluster.#isTemporary = folder === undefined;
    cluster.folder = resolve(folder ?? (await mkdtemp(join(tmpdir(), 'keyway-cluster-'))));
    places ??= (await freePorts(NAMES.length)).map((ports) => ({ host: '127.0.0.1', ports }));
    cluster.#options = { ...options, program: await natsProgram() };
    await cluster.add(places.map((place, index) => ({ name: NAMES[index], ...place })));
    return cluster;
  }

  /** Lays out a machine for each place, which has its `name`. Every daemon knows of them from its next start. */
  async add(places) {
    const added = places.map((place) => describe(place, this.folder));
    this.machines.push(...added);
    await this.configure();
    return added;
  }

  /** Takes a stopped machine out of every daemon's settings, from the daemon's next start. */
  async remove(machine) {
    this.machines.splice(this.machines.indexOf(machine), 1);
    await this.configure();
  }

  /** Changes options of `prepare`, from each daemon's next start. */
  async configure(options) {
    Object.assign(this.#options, options);
    for (const machine of this.machines) {
      // A node prefers its first URL, which is the server on its own machine.
      const all = [machine, ...this.machines.filter((other) => other !== machine)];
      await mkdir(machine.folder, { recursive: true });
      machine.nats.command = await natsCommand(all, this.#options);
      machine.node.command = nodeCommand(all, this.#options);
    }
  }

  get natsUrls() {
    return this.machines.map((machine) => machine.natsUrl);
  }

  get monitorUrls() {
    return this.machines.map((machine) => machine.monitorUrl);
  }

  get daemons() {
    return this.machines.flatMap(({ nats, node }) => [nats, node]);
  }

  async start() {
    await this.startNats();
    await this.startNodes();
  }

  /** Resolves when JetStream has a leader. */
  async startNats() {
    await Promise.all(this.machines.map(({ nats }) => nats.start()));
    await this.natsIsHealthy();
  }

  async startNodes() {
    await Promise.all(this.machines.map(({ node }) => node.start()));
  }

  /** Resolves when every server is in touch with a leader, and has caught up on every stream. */
  async natsIsHealthy() {
    const deadline = Date.now() + ELECTION_TIMEOUT_MS;
    for (const { name, monitorUrl } of this.machines) {
      for (let complaint; (complaint = await complaintOf(monitorUrl)); await sleep(100)) {
        if (Date.now() > deadline) throw new Error(`NATS server ${name} is not healthy: ${complaint}`);
      }
    }
  }

  /** The nodes go first, since they need NATS to finish their writes. */
  async stop() {
    await Promise.all(this.machines.map(({ node }) => node.stop()));
    await Promise.all(this.machines.map(({ nats }) => nats.stop()));
    if (this.#isTemporary) await rm(this.folder, { recursive: true, force: true });
  }
}

function describe({ name, host, ports, enter = [], servers, routing }, root) {
  const folder = join(root, name);
  return {
    name,
    host,
    ports,
    enter,
    servers,
    routing,
    folder,
    dataDir: join(folder, 'keyway'),
    natsDir: join(folder, 'nats'),
    natsUrl: `nats://${host}:${ports.nats}`,
    monitorUrl: `http://${host}:${ports.monitor}`,
    amqpUrl: `amqp://guest:guest@${host}:${ports.amqp}`,
    pulsarUrl: `pulsar://${host}:${ports.pulsar}`,
    streamUrl: `rabbitmq-stream://guest:guest@${host}:${ports.stream}`,
    mqttUrl: `mqtt://guest:guest@${host}:${ports.mqtt}`,
    stompUrl: `stomp://guest:guest@${host}:${ports.stomp}`,
    httpUrl: `http://guest:guest@${host}:${ports.http}`,
    nats: new Daemon({
      name: `NATS server ${name}`,
      logFile: join(folder, 'nats.log'),
      readyLine: /Server is ready/,
    }),
    node: new Daemon({
      name: `node ${name}`,
      logFile: join(folder, 'keyway.log'),
      readyLine: /"msg":"ready"/,
    }),
  };
}

async function natsCommand([machine, ...others], { program, natsSettings, jetstreamSettings }) {
  const { name, host, ports, folder } = machine;
  const configuration = {
    server_name: name,
    listen: `${host}:${ports.nats}`,
    http: `${host}:${ports.monitor}`,
    jetstream: { store_dir: machine.natsDir, sync_interval: 'always', ...jetstreamSettings },
    cluster: {
      name: 'keyway',
      listen: `${host}:${ports.route}`,
      routes: others.map((other) => `nats://${other.host}:${other.ports.route}`),
      ...machine.routing,
    },
    ...natsSettings,
  };
  const file = join(folder, 'nats.conf');
  await writeFile(file, JSON.stringify(configuration, undefined, 2));
  return [...machine.enter, program, '--config', file];
}

function nodeCommand(all, { main = BUILT_MAIN, flags = [], opensEveryDoor, threadsOf }) {
  const [{ name, host, ports, dataDir, enter, servers }] = all;
  const used = servers?.map((server) => all.find((each) => each.name === server)) ?? all;
  const settings = {
    nats: used.map((each) => each.natsUrl).join(','),
    'nats-monitor': [...new Set([...used, ...all])].map((each) => each.monitorUrl).join(','),
    node: name,
    'data-dir': dataDir,
    host,
    'advertised-host': host,
    'amqp-port': ports.amqp,
    'pulsar-port': ports.pulsar,
    'http-port': ports.http,
    ...(opensEveryDoor && {
      'stream-port': ports.stream,
      'mqtt-port': ports.mqtt,
      'stomp-port': ports.stomp,
    }),
    ...(threadsOf && { threads: threadsOf(all[0]) }),
    'log-level': 'info',
  };
  const ownFlags = Object.entries(settings).map(([flag, value]) => `--${flag}=${value}`);
  return [...enter, process.execPath, main, 'serve', ...ownFlags, ...flags];
}

/** From its next start, a node uses the NATS servers of these machines, in this order. */
export function useServers({ node }, machines) {
  const flag = `--nats=${machines.map(({ natsUrl }) => natsUrl).join(',')}`;
  node.command = node.command.map((word) => (word.startsWith('--nats=') ? flag : word));
}

async function complaintOf(monitorUrl) {
  try {
    const response = await fetch(`${monitorUrl}/healthz`, { signal: AbortSignal.timeout(5000) });
    const text = await response.text();
    return response.ok ? undefined : text;
  } catch (error) {
    return (error.cause ?? error).message;
  }
}
