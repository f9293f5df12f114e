// The kinds of fault. Each strikes, and returns `heal`. A fault that can disturb only some nodes' clients names those
// nodes in `victims`, and a fault that cuts nodes off from most NATS servers names them in `minority`.
import { Process } from './scheduler.ts';

const between = (ones, others) => ones.flatMap((one) => others.map((other) => [one, other]));
const bothWays = (ones, others) => [...between(ones, others), ...between(others, ones)];

/** A cut either loses what is sent, or keeps it until the cut heals, as TCP does. */
function cut(world, pairs) {
  const { network, scheduler, jetStream } = world;
  const mend = network.cut(pairs, scheduler.random.pick(['drops', 'holds']));
  return () => {
    mend();
    // A server that has been campaigning alone comes back with a higher term.
    for (const group of jetStream.groups) if (scheduler.random.oneIn(30)) group.stepDown(false);
  };
}

const apart = (world, side) =>
  bothWays(
    side,
    world.endpoints.filter((endpoint) => !side.includes(endpoint)),
  );

export const isolateServer = (world, server) => cut(world, bothWays([server], world.servers));

const someOf = (world, items) =>
  world.shuffled(items).slice(0, 1 + world.scheduler.random.below(items.length - 1));

function freeze({ network }, { process }) {
  process.freeze();
  network.noteChange();
  return () => {
    process.thaw();
    network.noteChange();
  };
}

function killServer({ network, scheduler }, server) {
  server.process.isAlive = false;
  for (const client of server.clients) client.takeFrom(server);
  server.clients.clear();
  network.noteChange();
  return () => {
    if (!server.process.isAlive) server.process = new Process(scheduler);
    network.noteChange();
  };
}

/** A node that is still handing over is started once it has ended. */
function restarting(world, node, { process } = node) {
  const restart = () => {
    if (node.process === process && process.isAlive) world.overseer.after(100, restart);
    else if (!node.process.isAlive) node.start();
  };
  return restart;
}

function killNode(world, node, options) {
  node.kill(options);
  return restarting(world, node);
}

const all =
  (...heals) =>
  () => {
    for (const heal of heals) heal();
  };

const onNode = (strike) => (world) => {
  const node = world.scheduler.random.pick(world.nodes);
  return { label: node.name, victims: [node], heal: strike(world, node) };
};

const onServer = (strike, enoughServers) => (world) => {
  const server = world.scheduler.random.pick(world.servers);
  return {
    label: server.name,
    victims: world.nodesNeeding(server, enoughServers),
    heal: strike(world, server),
  };
};

/** A machine is a node with the first of its servers. */
const onMachine = (strike) => (world) => {
  const node = world.scheduler.random.pick(world.nodes);
  const [server] = node.servers;
  const victims = [node, ...world.nodesNeeding(server)];
  return { label: `${node.name} and ${server.name}`, victims, ...strike(world, node, server) };
};

const onLinks = (choose, strike) => (world) => {
  const pairs = choose(world);
  return {
    label: pairs.map(([from, to]) => `${from.name}>${to.name}`).join(' '),
    heal: strike(world, pairs),
  };
};

function someLinks(world) {
  const links = bothWays(world.servers, world.endpoints).filter(([from, to]) => from !== to);
  return world.shuffled(links).slice(0, 1 + world.scheduler.random.below(links.length / 2));
}

const oneRoute = (world, [one, other] = world.shuffled(world.servers)) => bothWays([one], [other]);

function oneWay(world) {
  const [endpoint, ...others] = world.shuffled(world.endpoints);
  return world.scheduler.random.oneIn(2) ? between([endpoint], others) : between(others, [endpoint]);
}

export const FAULTS = {
  'kill-node': onNode(killNode),
  'freeze-node': onNode(freeze),
  'isolate-node': onNode((world, node) => cut(world, apart(world, [node]))),
  'stop-node': onNode((world, node) => {
    node.stop();
    return restarting(world, node);
  }),
  'drain-node': onNode((_, node) => {
    node.setDrained(true);
    return () => node.setDrained(false);
  }),
  /** Only the wall clock shows the node that time has passed. */
  'suspend-node': onNode((world, node) => {
    const { clock, process } = node;
    if (!process.isRunning) return () => {};
    const [since, thaw] = [clock.elapsed, freeze(world, node)];
    return () => {
      if (process.isAlive) clock.skip(clock.elapsed - since);
      thaw();
    };
  }),
  'step-clock': onNode(({ scheduler }, { clock }) => {
    clock.wallOffset += scheduler.between(-1500, 1500) - clock.leadMs;
    return () => {};
  }),
  'kill-nats': onServer(killServer),
  'freeze-nats': onServer(freeze),
  'stop-nats': onServer((world, server) => {
    for (const group of world.jetStream.groups) if (group.leader === server) group.stepDown(true);
    return killServer(world, server);
  }),
  // A node that knows only two servers cannot tell which of them is cut off.
  'isolate-nats': onServer(isolateServer, 3),
  'kill-machine': onMachine((world, node, server) => ({
    heal: all(killServer(world, server), killNode(world, node, { reboots: true })),
  })),
  'freeze-machine': onMachine((world, node, server) => ({
    heal: all(freeze(world, server), freeze(world, node)),
  })),
  'isolate-machine': onMachine((world, node, server) => ({
    minority: [node],
    heal: cut(world, apart(world, [node, server])),
  })),
  split: onLinks((world) => apart(world, someOf(world, world.endpoints)), cut),
  'cut-route': onLinks(oneRoute, cut),
  'cut-one-way': onLinks(oneWay, cut),
  'cut-links': onLinks(someLinks, cut),
  'lose-messages': onLinks(someLinks, ({ network, scheduler }, pairs) =>
    network.degrade(pairs, 'losses', scheduler.between(0.02, 0.6)),
  ),
  'delay-messages': onLinks(someLinks, ({ network, scheduler }, pairs) =>
    network.degrade(pairs, 'delays', scheduler.random.pick([50, 500, 4000])),
  ),
  'fill-stores': (world) => {
    const servers = world.scheduler.random.oneIn(2) ? world.servers : someOf(world, world.servers);
    const change = (step) => {
      for (const server of servers) server.fillings += step;
      world.network.noteChange();
    };
    change(1);
    return { label: servers.map(({ name }) => name).join(' '), heal: () => change(-1) };
  },
  'change-leader': ({ jetStream, scheduler }) => {
    scheduler.random.pick(jetStream.groups).stepDown(scheduler.random.oneIn(2));
    return { label: '', victims: [], heal: () => {} };
  },
};
