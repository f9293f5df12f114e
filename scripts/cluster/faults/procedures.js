// The procedures of docs/guides/machines.md. Each yields its steps, which are carried out and judged like faults, and goes on
// as soon as the guide says that it is safe to.
import assert from 'node:assert/strict';
import { rm } from 'node:fs/promises';
import amqp from 'amqplib';
import { MACHINE_LOST_MS, PLANNED_MS } from './kinds.js';
import { urlOf } from './login.js';
import { addPlace } from './network.js';
import { askJetStream, insist, keyway, streamsOn } from './operator.js';

/** The first machine has the traffic's classic queue, so its node's disk is never lost. */
export const PROCEDURES = {
  async *upgrade(site) {
    const { cluster, traffic, main, release } = site;
    await cluster.configure(release);
    yield* restartNodes(site, cluster.machines);
    assert.match(await keyway(main, cluster.machines[0], 'cluster_status'), /^feature_level\s+2$/m);
    await traffic.start(2);
  },

  /** Every NATS server loses its disk in turn, so that in the end only copies are left. */
  async *'wipe-machine'(site) {
    const [first, ...others] = site.cluster.machines;
    for (const machine of others) {
      await declareClassicQueueOn(machine);
      yield losing(machine, async () => {
        for (const folder of [machine.natsDir, machine.dataDir]) await rm(folder, { recursive: true });
        await machine.nats.start();
        await forget(site, machine);
        await machine.node.start();
        await awaitSafety(site);
      });
    }
    yield planned('wipe a NATS server', first, async () => {
      await first.nats.stop();
      await rm(first.natsDir, { recursive: true });
      await first.nats.start();
      await awaitSafety(site);
    });
  },

  async *'replace-machine'(site) {
    const { cluster } = site;
    const [lost, kept] = [cluster.machines.at(-1), cluster.machines.slice(0, -1)];
    yield losing(lost, () => abandon(site, lost));
    yield* startMachines(site, await layOut(site, 1));
    yield planned('remove a machine', lost, () => remove(site, lost));
    yield* restartNodes(site, kept);
  },

  async *'add-machine'(site) {
    const earlier = [...site.cluster.machines];
    yield* startMachines(site, await layOut(site, 1));
    yield* restartNodes(site, earlier);
  },

  async *'five-servers'(site) {
    const earlier = [...site.cluster.machines];
    const added = await layOut(site, 5 - earlier.length);
    yield* restartNodes(site, earlier);
    yield* startMachines(site, added);
    yield planned('move replicas', earlier[0], async () => {
      await moveOneReplicaOfEachStream(earlier);
      await awaitSafety(site);
      for (const machine of added) assert.ok(await streamsOn(machine), `${machine.name} has no replica`);
    });
  },

  async *'retire-machine'(site) {
    const [first, retired, ...others] = site.cluster.machines;
    assert.ok(others.length >= 2, 'a machine can be retired only after one has been added');
    yield planned('move replicas', retired, async () => {
      await askJetStream(first, 'SERVER.EVACUATE', { peer: retired.name });
      await insist(async () => assert.equal(await streamsOn(retired), 0));
      await awaitSafety(site);
    });
    const step = planned('remove a machine', retired, async () => {
      await retired.node.stop();
      await retired.nats.stop();
      await abandon(site, retired);
      await remove(site, retired);
    });
    yield { ...step, victims: [retired] };
    yield* restartNodes(site, [first, ...others]);
  },
};

function planned(kind, { name }, strike) {
  return { kind, title: `${kind} (${name})`, strike, heal() {}, victims: [], limitMs: PLANNED_MS };
}

function losing(machine, heal) {
  const step = planned('lose a machine', machine, () =>
    Promise.all([machine.node.kill(), machine.nats.kill()]),
  );
  return { ...step, heal, victims: [machine], down: [machine], limitMs: MACHINE_LOST_MS };
}

function* restartNodes(site, machines) {
  for (const machine of machines) {
    const step = planned('restart a node', machine, async () => {
      await awaitSafety(site, machine);
      await machine.node.stop();
    });
    yield { ...step, heal: () => machine.node.start(), victims: [machine], down: [machine] };
  }
}

async function layOut({ cluster, watch }, count) {
  const added = await cluster.add(await Promise.all(Array.from({ length: count }, addPlace)));
  for (const machine of added) watch(machine);
  return added;
}

/** The node starts first, since it tells the other nodes how its machine's server syncs. */
function* startMachines({ traffic, assignment }, machines) {
  for (const machine of machines) {
    yield planned('add a machine', machine, async () => {
      await machine.node.start();
      await machine.nats.start();
      await traffic.startOn(machine);
      await insist(async () => {
        await assignment.read();
        assert.ok(assignment.serverOf(machine) === machine, `node ${machine.name} is not on its own server`);
      });
    });
  }
}

async function abandon({ cluster, traffic }, machine) {
  await traffic.stopOn(machine);
  await cluster.remove(machine);
}

async function remove(site, machine) {
  await insist(() => askJetStream(site.cluster.machines[0], 'SERVER.REMOVE', { peer: machine.name }));
  await forget(site, machine);
  await awaitSafety(site);
}

async function moveOneReplicaOfEachStream(from) {
  const list = async () => (await askJetStream(from[0], 'STREAM.LIST')).streams;
  for (const [index, { config, cluster }] of (await list()).entries()) {
    const holders = [cluster.leader, ...cluster.replicas.map(({ name }) => name)].sort((a, b) =>
      a.localeCompare(b),
    );
    await askJetStream(from[0], `STREAM.PEER.EVACUATE.${config.name}`, {
      peer: holders[index % holders.length],
    });
  }
  await insist(async () => assert.ok((await list()).every(({ cluster }) => cluster.desired === undefined)));
}

function forget({ cluster, main }, { name }) {
  return insist(() => keyway(main, cluster.machines[0], 'forget_cluster_node', name));
}

function awaitSafety({ cluster, main }, machine = cluster.machines[0]) {
  return keyway(main, machine, 'await_online_quorum_plus_one');
}

/** A node with such a queue cannot come back with an empty directory until it has been forgotten. */
async function declareClassicQueueOn(machine) {
  const connection = await amqp.connect(urlOf(machine));
  await (await connection.createChannel()).assertQueue(`kept-by-${machine.name}`);
  await connection.close();
}
