// The kinds of fault. Each kind is given the machines in a random order, and says how to strike and how to heal.
import { randomInt } from 'node:crypto';
import { cp, rename, rm } from 'node:fs/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { useServers } from '../cluster.js';
import { readBackup, takeBackup } from './backups.js';
import { cut, cutRoutes, mend, mendRoutes } from './network.js';
import { insist } from './operator.js';

/** How soon writes must resume. */
export const [MACHINE_LOST_MS, NODE_LOST_MS, PLANNED_MS] = [15_000, 5000, 1000];
/** On either side of the silence after which a node is expelled. */
const BRIEFLY_MS = [500, 4500];
const A_WHILE_MS = [2000, 7000];
/** About how long a backup of a run's data takes. */
const BACKUP_MS = 1000;
const UPLOADS_BEGIN_MS = 6000;
const ARCHIVE_IS_DOWN = 'cannot read from the archive';

const all = (daemons, action) => Promise.all(daemons.map((daemon) => daemon[action]()));
const both = (machines) => machines.flatMap(({ node, nats }) => [node, nats]);
const linksOf = (machine, others) => others.map((other) => [machine, other]);

const killing = (daemons) => ({ strike: () => all(daemons, 'kill'), heal: () => all(daemons, 'start') });
const freezing = (daemons) => ({ strike: () => all(daemons, 'freeze'), heal: () => all(daemons, 'thaw') });
const cutting = (...links) => ({ strike: () => cut(links), heal: () => mend(links) });
const cuttingRoutes = (machine) => ({ strike: () => cutRoutes(machine), heal: () => mendRoutes(machine) });
/** Acts on one group of daemons after the other. */
const stopping = (...groups) => ({
  async strike() {
    for (const group of groups) await all(group, 'stop');
  },
  heal: () => all(groups.flat(), 'start'),
});

/**
 * Each kind is also given the `Assignment` of nodes to NATS servers, and the run's parts.
 * When a server falls silent, so do its users, until
 * they have noticed and moved to another server.
 *
 * - `victims` are the machines whose clients may lose their connections.
 * - Any client may be dropped with a cause that has the text `excuse`.
 * - `minority` are the machines that can reach no majority of the NATS servers, and so must confirm nothing.
 * - With `limitMs` the fault lasts until writes have resumed on all machines but those that are `down`. Otherwise it
 *   lasts for a random time within `lastsMs`.
 */
export const KINDS = {
  'kill-machine': ([a]) => ({ ...killing(both([a])), victims: [a], down: [a], limitMs: MACHINE_LOST_MS }),
  'freeze-machine': ([a], assignment) => ({
    ...freezing(both([a])),
    victims: [a, ...assignment.usersOf(a)],
    down: [a],
    limitMs: MACHINE_LOST_MS,
  }),
  'isolate-machine': ([a, ...others], assignment) => ({
    ...cutting(...linksOf(a, others)),
    victims: [a, ...assignment.usersOf(a)],
    down: [a],
    minority: [a],
    limitMs: MACHINE_LOST_MS,
  }),
  'stop-machine': ([a]) => ({
    ...stopping([a.node], [a.nats]),
    victims: [a],
    down: [a],
    limitMs: PLANNED_MS,
  }),

  'kill-node': ([a]) => ({ ...killing([a.node]), victims: [a], down: [a], limitMs: NODE_LOST_MS }),
  'freeze-node': ([a]) => ({ ...freezing([a.node]), victims: [a], down: [a], limitMs: NODE_LOST_MS }),
  'stop-node': ([a]) => ({ ...stopping([a.node]), victims: [a], down: [a], limitMs: PLANNED_MS }),

  'kill-node-during-backup': ([a, b], _assignment, site) => {
    const backUp = () => takeBackup(b, site.cluster.folder);
    let struck;
    return {
      async strike() {
        struck = backUp().catch(({ message }) => console.error(`a backup failed: ${message}`));
        await sleep(randomInt(BACKUP_MS));
        await a.node.kill();
      },
      async heal() {
        await a.node.start();
        await readBackup(site, (await struck) ?? (await insist(backUp)));
      },
      victims: [a],
      down: [a],
      limitMs: NODE_LOST_MS,
    };
  },

  'kill-nats': ([a]) => ({ ...killing([a.nats]), victims: [], limitMs: MACHINE_LOST_MS }),
  'freeze-nats': ([a], assignment) => ({
    ...freezing([a.nats]),
    victims: assignment.usersOf(a),
    limitMs: MACHINE_LOST_MS,
  }),
  'stop-nats': ([a]) => ({ ...stopping([a.nats]), victims: [], limitMs: PLANNED_MS }),
  'isolate-nats': ([a], assignment) => ({
    ...cuttingRoutes(a),
    victims: assignment.usersOf(a),
    limitMs: MACHINE_LOST_MS,
  }),
  'isolate-shared-nats': (machines, assignment) => {
    const shared = machines.find((machine) => assignment.nodesOn(machine).length > 1);
    if (shared)
      return { ...cuttingRoutes(shared), victims: assignment.usersOf(shared), limitMs: MACHINE_LOST_MS };
    // Each node has a server to itself, so one node is first restarted on the server of another.
    const [a, ...others] = machines;
    const guest = others.find((other) => assignment.serverOf(other) !== a);
    async function strike() {
      useServers(guest, machines);
      await guest.node.stop();
      await guest.node.start();
      await cutRoutes(a);
    }
    return {
      ...cuttingRoutes(a),
      strike,
      victims: [guest, ...assignment.usersOf(a)],
      limitMs: MACHINE_LOST_MS,
    };
  },

  'freeze-node-briefly': ([a]) => ({ ...freezing([a.node]), victims: [a], lastsMs: BRIEFLY_MS }),
  'isolate-briefly': ([a, ...others], assignment) => ({
    ...cutting(...linksOf(a, others)),
    victims: [a, ...assignment.usersOf(a)],
    minority: [a],
    lastsMs: BRIEFLY_MS,
  }),
  'cut-one-link': ([a, b], assignment) => ({
    ...cutting([a, b]),
    victims: [a, b, ...assignment.usersOf(a), ...assignment.usersOf(b)],
    lastsMs: A_WHILE_MS,
  }),
  'isolate-all': (machines) => ({
    ...cutting(...machines.flatMap((machine, index) => linksOf(machine, machines.slice(index + 1)))),
    victims: machines,
    minority: machines,
    lastsMs: A_WHILE_MS,
  }),
  'kill-all': (machines) => ({ ...killing(both(machines)), victims: machines, lastsMs: [0, 500] }),
  'stop-all': (machines) => ({
    ...stopping(
      machines.map(({ node }) => node),
      machines.map(({ nats }) => nats),
    ),
    victims: machines,
    lastsMs: [0, 500],
  }),
};

/** Faults of the object store, which must hold up no write. */
export const ARCHIVE_KINDS = {
  'kill-archive': (_machines, _assignment, { archive }) => ({
    strike: () => archive.daemon.kill(),
    heal: () => archive.resume(),
    excuse: ARCHIVE_IS_DOWN,
    victims: [],
    lastsMs: A_WHILE_MS,
  }),
  /** The uploads of the killed node reach the store after another node has taken its streams. */
  'freeze-archive-and-kill-node': ([a], _assignment, { archive }) => ({
    async strike() {
      archive.daemon.freeze();
      await sleep(UPLOADS_BEGIN_MS);
      await a.node.kill();
    },
    async heal() {
      archive.daemon.thaw();
      await a.node.start();
    },
    excuse: ARCHIVE_IS_DOWN,
    victims: [a],
    down: [a],
    limitMs: NODE_LOST_MS,
  }),
};

/** Faults that no cluster can survive, to show that the checker notices. */
export const PLANTED_KINDS = {
  /** Every disk goes back to how it was two seconds earlier. */
  'roll-back-disks': (machines) => {
    const daemons = both(machines);
    const folders = machines.flatMap(({ dataDir, natsDir }) => [dataDir, natsDir]);
    async function strike() {
      await all(daemons, 'freeze');
      for (const folder of folders) await cp(folder, `${folder}.old`, { recursive: true });
      await all(daemons, 'thaw');
      await sleep(2000);
      await all(daemons, 'kill');
      for (const folder of folders) {
        await rm(folder, { recursive: true });
        await rename(`${folder}.old`, folder);
      }
    }
    return { ...killing(daemons), strike, victims: machines, lastsMs: [0, 0] };
  },
};

export const ALL_KINDS = { ...KINDS, ...ARCHIVE_KINDS, ...PLANTED_KINDS };
