// Every feature that stores something, all at once through real clients, on a disk that crashes again and again.
// SEED=1000 ROUNDS=100 node scripts/test.js faults/simulation runs for longer. A round is one disk, from one seed. The
// seed fixes each client's choices and the faults; how sockets interleave them is the operating system's.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { checkDirectory } from '../../src/tools/check/check.ts';
import { openChannel } from '../support/amqp.ts';
import { EVERY_PORT, PAIRS, STREAM_READERS, TRANSACTIONAL } from '../support/doors/index.ts';
import { MemoryObjects } from '../support/memory-objects.ts';
import { Random } from '../support/random.ts';
import { SMALL_SIZES } from '../support/small-storage.ts';
import { assertNoOrphans, eventually } from './archived.ts';
import { backUp } from './backup.ts';
import { BATCHES, Evidence } from './evidence.ts';
import * as definitions from './features/definitions.ts';
import * as protocols from './features/protocols.ts';
import * as queues from './features/queues.ts';
import * as routing from './features/routing.ts';
import * as streams from './features/streams.ts';
import * as transactions from './features/transactions.ts';
import { DATA, newDisk, OwnClock, startRig } from './rig.ts';

const SEED = Number(process.env.SEED ?? 1);
const ROUNDS = Number(process.env.ROUNDS ?? 1);
const FEATURES = { ...queues, ...streams, ...routing, ...definitions, ...transactions, ...protocols };
/** An I/O thread takes a while to start, so only one start in so many has a thread. */
const STARTS_PER_THREAD = 4;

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
  backup: [() => true, 800],
};

class Round {
  #root = DATA;
  #clock = new OwnClock(20);
  #objectStore = new MemoryObjects();
  #starts = 0;
  #features;

  constructor(t, seed, evidence) {
    Object.assign(this, { t, seed, evidence, disk: newDisk(seed), random: new Random(-seed) });
    this.#features = Object.entries(FEATURES).map(([name, create]) => ({ name, ...create(evidence) }));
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
      if (aim === 'checkpoint') while (!(await this.#crashInRecovery()));
      while (this.random.oneIn(2)) await this.#crashInRecovery();
      await this.#check();
      rig = await this.#start((this.seed + this.#starts++) % STARTS_PER_THREAD === 0 ? 2 : 1);
    }
    await this.#verify(rig);
    await rig.stop();
  }

  #start(threads = 1) {
    return startRig(this.t, {
      ...EVERY_PORT,
      threads,
      // The clock runs fast, and some deliveries stay unanswered until the next fault.
      consumerTimeout: 86_400_000,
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
    // However soon the fault strikes, every feature has something new at stake.
    await Promise.all(steps.map((step) => step()));
    let [hasStruck, isPausing] = [false, false];
    const repeat = async (step) => {
      try {
        while (!isPausing) {
          await step();
          this.evidence.note('step');
        }
      } catch (error) {
        if (!hasStruck) throw error;
      }
    };
    const work = Promise.all(steps.map(repeat));
    const struck = new Promise((resolve) =>
      this.#aim(...AIMS[aim], () => {
        // A backup lacks what clients are told after it, so they pause. The broker's own jobs go on.
        if (aim === 'backup') isPausing = true;
        else hasStruck = true;
        resolve(aim === 'backup' ? work.then(() => this.#goOnFromBackup(rig)) : this.#strike(rig, aim));
      }),
    );
    await Promise.all([work, struck]);
    Object.assign(disk, { beforeOperation: undefined, capacity: Infinity, failsNextSync: false });
    this.evidence.note(aim);
  }

  async #goOnFromBackup(rig) {
    const [disk, objectStore, original] = [this.disk, this.#objectStore, this.#root];
    await backUp(rig, { disk, objectStore, root: (this.#root += '+') });
    disk.cutPower();
    await rig.kill();
    objectStore.refusesRemoval = false;
    await disk.mount().remove(original);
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

  /** Resolves with whether the crash came before the broker had started. */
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
    if (rig === undefined) this.evidence.note('recovery');
    else this.#crash();
    await rig?.kill();
    return rig === undefined;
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
    this.evidence.note('salvage');
  }
}

test(
  'whatever was confirmed or answered outlives any crash, once and in order',
  { timeout: ROUNDS * 900_000 },
  async (t) => {
    const evidence = new Evidence();
    for (let seed = SEED; seed < SEED + ROUNDS; seed++)
      await t.test(`SEED=${seed}`, (round) => new Round(round, seed, evidence).run());
    evidence.assertHas(t, [
      ...Object.keys(AIMS),
      'recovery',
      ...PAIRS,
      ...BATCHES.flatMap((batch) => [`${batch} from the archive`, `${batch} compacted`]),
      ...STREAM_READERS.map((door) => `archive to ${door}`),
      ...TRANSACTIONAL.flatMap((door) => [`commit by ${door}`, `abort by ${door}`]),
      'socket on an I/O thread',
    ]);
  },
);
