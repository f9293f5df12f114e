// Every feature that stores something, all at once through real clients, on a disk that crashes again and again.
// SEED=1000 ROUNDS=100 node scripts/test.js faults/simulation runs for longer. A round is one disk, from one seed. The
// seed fixes each client's choices and the faults; how sockets interleave them is the operating system's.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { checkDirectory } from '../../src/tools/check/check.ts';
import { openChannel } from '../support/amqp.ts';
import { MemoryObjects } from '../support/memory-objects.ts';
import { Random } from '../support/random.ts';
import { SMALL_SIZES } from '../support/small-storage.ts';
import { assertNoOrphans, eventually } from './archived.ts';
import * as definitions from './features/definitions.ts';
import * as queues from './features/queues.ts';
import * as routing from './features/routing.ts';
import * as streams from './features/streams.ts';
import * as transactions from './features/transactions.ts';
import { DATA, newDisk, OwnClock, startRig } from './rig.ts';

const SEED = Number(process.env.SEED ?? 1);
const ROUNDS = Number(process.env.ROUNDS ?? 2);
const FEATURES = { ...queues, ...streams, ...routing, ...definitions, ...transactions };

/** A checkpoint is the one record of a side block. */
const writesCheckpoint = (buffers) => buffers.some((chunk, index) => index % 2 === 1 && chunk[4] === 2);

/** For each fault, the operation on the disk or the archive that it waits for, and the most operations that may follow before it strikes. */
const AIMS = {
  'any time': [() => true, 1500],
  sealing: [(name, path) => name === 'write' && path.endsWith('.sealed'), 12],
  checkpoint: [(name, _path, buffers) => name === 'write' && writesCheckpoint(buffers), 12],
  'sealed segment removed': [(name, path) => name === 'remove' && path.endsWith('.sealed'), 6],
  bookmark: [(name, path) => name === 'open' && path.includes('bookmark'), 12],
  trim: [(name, path) => name === 'remove' && path.endsWith('.segment'), 6],
  upload: [(name) => name === 'put object', 12],
  'object deleted': [(name) => name === 'remove object', 4],
  'failed sync': [() => true, 800],
  'full disk': [() => true, 800],
  'clean stop': [() => true, 800],
};

class Round {
  #root = DATA;
  #clock = new OwnClock(20);
  #objectStore = new MemoryObjects();
  #features = Object.entries(FEATURES).map(([name, create]) => ({ name, ...create() }));

  constructor(t, seed, reached) {
    Object.assign(this, { t, reached, disk: newDisk(seed), random: new Random(-seed) });
    const tell = (name, key) => this.disk.beforeOperation?.(`${name} object`, key);
    Object.assign(this.#objectStore, { before: tell, after: tell });
  }

  async run() {
    let rig = await this.#start();
    const channel = await rig.channel();
    for (const feature of this.#features) await feature.declare(channel, rig);
    for (const aim of [...Object.keys(AIMS), 'any time', 'sealing']) {
      await this.#verify(rig);
      await this.#workUntilFault(rig, aim);
      while (this.random.oneIn(2)) await this.#crashInRecovery();
      await this.#check();
      rig = await this.#start();
    }
    await this.#verify(rig);
    await rig.stop();
  }

  #start() {
    return startRig(this.t, {
      disk: this.disk,
      root: this.#root,
      clock: this.#clock,
      sizes: SMALL_SIZES,
      objectStore: this.#objectStore,
    });
  }

  async #verify(rig) {
    const connection = await rig.connection();
    await Promise.all(
      this.#features.map(async (feature) =>
        feature.verify(rig, await openChannel(connection)).catch((error) => {
          this.t.diagnostic(`the feature that failed is ${feature.name}`);
          throw error;
        }),
      ),
    );
    await eventually(() => assertNoOrphans(rig.storage, this.disk.files(this.#root), this.#objectStore));
  }

  async #workUntilFault(rig, aim) {
    const { disk, random } = this;
    const connection = await rig.connection();
    const steps = [];
    for (const { begin } of this.#features)
      steps.push(begin(rig, await openChannel(connection), new Random(random.below(2 ** 30))));
    let hasStruck = false;
    const struck = new Promise((resolve) =>
      this.#aim(...AIMS[aim], () => {
        hasStruck = true;
        resolve(this.#strike(rig, aim));
      }),
    );
    const repeat = async (step) => {
      try {
        for (;;) await step();
      } catch (error) {
        if (!hasStruck) throw error;
      }
    };
    await Promise.all([...steps.map(repeat), struck]);
    Object.assign(disk, { beforeOperation: undefined, capacity: Infinity, failsNextSync: false });
    this.reached(aim);
  }

  #aim(isTarget, mostOperations, strike) {
    let countdown;
    this.disk.beforeOperation = (...operation) => {
      if (countdown === undefined && isTarget(...operation)) countdown = this.random.below(mostOperations);
      if (countdown !== undefined && countdown-- === 0) strike();
    };
  }

  async #strike(rig, aim) {
    const { disk, random } = this;
    if (aim === 'clean stop') await rig.stop();
    else if (aim === 'failed sync' || aim === 'full disk') {
      if (aim === 'full disk') disk.capacity = disk.usedBytes + random.below(2000);
      else disk.failsNextSync = true;
      // It goes on for a while, unless it stops by itself.
      await new Promise((resolve) => this.#clock.after(random.below(2000), resolve));
    }
    // Pages that failed to sync stay readable until the broker has cut them off, or the power has gone.
    if (aim === 'failed sync') disk.cutPower();
    else this.#crash();
    await rig.kill();
  }

  #crash() {
    if (this.random.oneIn(3)) this.disk.killProcess();
    else this.disk.cutPower();
  }

  async #crashInRecovery() {
    let hasCrashed = false;
    this.#aim(
      () => true,
      150,
      () => {
        hasCrashed = true;
        this.#crash();
      },
    );
    const rig = await this.#start().catch((error) => assert.ifError(hasCrashed ? null : error));
    this.disk.beforeOperation = undefined;
    if (rig === undefined) return this.reached('recovery');
    this.#crash();
    await rig.kill();
  }

  /** No crash may pass for damage. Now and then the round goes on from a salvage, which must have lost nothing. */
  async #check() {
    const disk = this.disk.mount();
    const salvageTo = this.random.oneIn(6) ? `${this.#root}+` : undefined;
    if (salvageTo !== undefined) this.disk.put(`${salvageTo}/lock`, Buffer.alloc(0));
    const { damage, lost, unplaced } = await checkDirectory(disk, this.#root, { salvageTo });
    assert.deepEqual([damage, lost, unplaced], [[], [], 0]);
    if (salvageTo === undefined) return;
    await disk.remove(this.#root);
    this.#root = salvageTo;
    this.reached('salvage');
  }
}

test(
  'whatever was confirmed or answered outlives any crash, once and in order',
  { timeout: ROUNDS * 300_000 },
  async (t) => {
    const counts = {};
    const reached = (event) => (counts[event] = (counts[event] ?? 0) + 1);
    for (let seed = SEED; seed < SEED + ROUNDS; seed++)
      await t.test(`SEED=${seed}`, (round) => new Round(round, seed, reached).run());
    t.diagnostic(JSON.stringify(counts));
    assert.deepEqual(
      [...Object.keys(AIMS), 'recovery'].filter((event) => !(event in counts)),
      [],
    );
  },
);
