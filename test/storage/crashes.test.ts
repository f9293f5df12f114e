// SEED=1000 ROUNDS=500 node scripts/test.js storage/crashes runs for longer. A round is one disk, from one seed.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { Archive } from '../../src/storage/archive/archive.ts';
import { StorageContext } from '../../src/storage/context.ts';
import { RunTable } from '../../src/storage/index/run-table.ts';
import { Blocks } from '../../src/storage/log/blocks.ts';
import { Storage } from '../../src/storage/storage.ts';
import { SILENT } from '../../src/support/logger.ts';
import { assertNoOrphans } from '../faults/archived.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { MemoryObjects } from '../support/memory-objects.ts';
import { Random } from '../support/random.ts';
import { SimulatedDisk } from '../support/simulated-disk.ts';
import { SMALL_SIZES, smallVolume } from '../support/small-storage.ts';
import { bodiesIn, Model } from './model.ts';
import { LOCAL_LIMITS, Workload } from './workload.ts';

const SEED = Number(process.env.SEED ?? 1);
const ROUNDS = Number(process.env.ROUNDS ?? 8);
const LIVES = 25;
const MOST_TURNS = 250;
const MOST_TURNS_TO_REST = 20_000;

/** One process, from its start to its crash or clean stop. */
class Life {
  #disk;
  #objects = new MemoryObjects();
  #model;
  #random;
  #reached;
  #clock = new ManualClock();
  #phase = 'recovery';
  #isOver = false;
  #errors = [];
  #fault;

  constructor(disk, objects, model, random, reached) {
    this.#objects.objects = objects;
    this.#disk = disk;
    this.#model = model;
    this.#random = random;
    this.#reached = reached;
    this.#fault = random.pick([
      'early crash',
      'crash',
      'crash',
      'crash in trim',
      'crash at put object',
      'crash at remove object',
      'crash in erasing',
      'failed sync',
      'full disk',
    ]);
  }

  /** Resolves with whether messages may have been delivered without a clean stop after. */
  async run(mustFlagAll) {
    this.#planCrash();
    try {
      const storage = await this.#recover(mustFlagAll);
      await this.#work(storage);
      if (!this.#isOver) await this.#stop(storage);
    } catch (error) {
      if (!this.#isOver || error instanceof assert.AssertionError) throw error;
    }
    assert.ifError(this.#errors[0]);
    return this.#phase === 'recovery' ? mustFlagAll : this.#phase === 'work';
  }

  /** A last life, with no work and no fault, must clear away whatever the crashes have left. */
  async rest() {
    Object.assign(this.#disk, { capacity: Infinity, failsNextSync: false, beforeOperation: undefined });
    this.#fault = 'none';
    const storage = await this.#recover(false);
    for (let turns = 0; ; turns++) {
      await nextTurn();
      this.#clock.advance(10);
      try {
        assertNoOrphans(storage, this.#disk.files('/'), this.#objects);
        break;
      } catch (error) {
        if (turns > MOST_TURNS_TO_REST) throw error;
      }
    }
    await storage.close();
    assert.ifError(this.#errors[0]);
  }

  #planCrash() {
    const fault = this.#fault;
    let countdown =
      {
        'crash in trim': 30,
        'crash at put object': 4,
        'crash at remove object': 2,
        'crash in erasing': 2000,
        'early crash': 40,
      }[fault] ?? 500;
    countdown = this.#random.below(countdown);
    this.#disk.capacity = Infinity;
    this.#disk.failsNextSync = false;
    this.#disk.beforeOperation = (name, path) => {
      if (name === 'remove' && path.endsWith('.segment')) this.#reached('segment removed');
      if (name === 'rename' && path.endsWith('.spare')) this.#reached('segment reused');
      if (fault === 'crash in trim' && name !== 'remove' && !/bookmark|spare/.test(path)) return;
      if (fault.endsWith(' object') && !fault.endsWith(name)) return;
      if (countdown-- > 0) return;
      if (fault.endsWith(' object')) this.#reached(fault);
      if (fault !== 'failed sync') this.#crash();
      else if (countdown === -1 && this.#phase === 'work') this.#disk.failsNextSync = true;
    };
    this.#objects.before = this.#objects.after = (name, key) => {
      if (!this.#isOver) this.#disk.beforeOperation(`${name} object`, key);
      if (this.#isOver) throw new Error('the process is dead');
    };
  }

  #crash() {
    this.#isOver = true;
    this.#reached(`crash in ${this.#phase}`);
    if (this.#random.oneIn(3)) this.#disk.killProcess();
    else this.#disk.cutPower();
  }

  async #recover(mustFlagAll) {
    const logger = { ...SILENT, warn: (_, text) => this.#note(text), error: (_, text) => this.#note(text) };
    const onFailure = (error) => {
      if (this.#isOver) return;
      if (!this.#isFromFailedSync(error)) this.#errors.push(error);
      this.#reached('failed sync');
      this.#crash();
    };
    const context = new StorageContext(this.#clock, logger, onFailure, SMALL_SIZES);
    context.archive = new Archive(this.#objects, this.#clock, logger);
    const storage = await Storage.open(smallVolume(this.#disk, logger), context);
    const topology = [...storage.topology.values()];
    const logs = [];
    for (const { id, kind } of topology)
      if (id !== undefined) logs.push(await storage.resumeLog(id, kind.durability));
    await storage.begin();
    this.#model.reconcile(topology, logs);
    for (const each of this.#model.liveLogs) if (each.kind.isStream) each.log.localLimits = LOCAL_LIMITS;
    for (const each of this.#model.liveLogs) {
      if (mustFlagAll) assert.ok([...each.kept].every((offset) => each.log.retained.isRedelivery(offset)));
      await each.checkMessages([...each.kept]).catch((error) => assert.ifError(this.#isOver ? null : error));
    }
    return storage;
  }

  #note(text) {
    if (this.#isOver) return;
    this.#reached(text);
    const isExpected = text.startsWith('cut off') || ['failed sync', 'full disk'].includes(this.#fault);
    if (!isExpected) this.#errors.push(new Error(`storage logged: ${text}`));
  }

  async #work(storage) {
    const disk = this.#disk;
    const random = this.#random;
    const watch = (work, onDone) =>
      void work.then(
        (result) => this.#isOver || onDone?.(result),
        (error) => this.#isOver || this.#isFromFault(error) || this.#errors.push(error),
      );
    const workload = new Workload(storage, this.#model, random, watch);
    if (!this.#isOver) this.#phase = 'work';
    // Measuring the disk is what allows padding and spare files.
    const measures = random.oneIn(2);
    const isLong = /object|erasing/.test(this.#fault);
    for (
      let turns = isLong ? 4 * MOST_TURNS : random.below(MOST_TURNS);
      turns > 0 && !this.#isOver;
      turns--
    ) {
      if (this.#fault === 'full disk' && random.oneIn(20)) {
        disk.capacity = random.oneIn(2) ? Infinity : disk.usedBytes + random.below(2000);
        // Storage is in its reserve, but is not told how little room there is, so that its writes do fail.
        const reserveBytes = disk.capacity < Infinity ? 2 ** 41 : 0;
        Object.assign(storage.context.space, { freeBytes: 2 ** 40, reserveBytes });
        storage.reclaimSoon();
      }
      if (measures && random.oneIn(10)) watch(storage.freeBytes());
      if (this.#fault === 'crash in erasing' && turns % 500 === 400) this.#erase(storage, watch);
      if (!isLong || random.oneIn(4)) workload.turn();
      await nextTurn();
      if (!this.#isOver) this.#clock.advance(random.below(100));
    }
  }

  #erase(storage, watch) {
    const dead = this.#model.deadBodies();
    const check = () => {
      const stored = [...this.#disk.files('/'), ...this.#objects.objects];
      const left = stored.filter(([, bytes]) => bodiesIn(bytes).some((body) => dead.has(body)));
      if (left.length > 0)
        this.#errors.push(new Error(`erased bodies are in ${left.map(([place]) => place).join()}`));
      this.#reached('erased');
      if (this.#random.oneIn(2)) this.#crash();
    };
    watch(
      storage.erase().then(
        () => this.#isOver || check(),
        (error) => this.#phase === 'work' && Promise.reject(error),
      ),
    );
  }

  #isFromFailedSync(error) {
    return this.#fault === 'failed sync' && error.message.includes('EIO');
  }

  /** Making a journal is the one thing that does not wait for room. */
  #isFromFault(error) {
    return this.#isFromFailedSync(error) || (this.#fault === 'full disk' && error.code === 'ENOSPC');
  }

  async #stop(storage) {
    if (this.#fault === 'full disk' || this.#fault === 'failed sync') return this.#crash();
    this.#phase = 'stop';
    const journals = ['topology', ...this.#model.liveLogs.map((each) => each.log.store.name)];
    const turn = this.#model.endTurn();
    for (const each of this.#model.liveLogs) each.isDropped = true;
    await storage.close();
    if (this.#isOver) return;
    for (const journal of journals) this.#model.noteSynced(journal, turn);
    this.#phase = 'rest';
    this.#crash();
  }
}

test('after any crash, each journal is as it was at a turn no older than its last sync', async (t) => {
  const counts = {};
  const reached = (event) => (counts[event] = (counts[event] ?? 0) + 1);
  const spies = {
    'runs sealed': t.mock.method(RunTable.prototype, 'takeBelow').mock,
    checkpoint: t.mock.method(Blocks.prototype, 'trim').mock,
  };
  for (let seed = SEED; seed < SEED + ROUNDS; seed++) {
    const [disk, model, random] = [new SimulatedDisk(seed), new Model(), new Random(-seed)];
    const objects = new Map();
    for (let life = 0, mustFlagAll = false; life < LIVES; life++) {
      mustFlagAll = await new Life(disk, objects, model, random, reached).run(mustFlagAll).catch((error) => {
        t.diagnostic(`failed in life ${life} of SEED=${seed} ROUNDS=1`);
        throw error;
      });
    }
    await new Life(disk, objects, model, random, reached).rest();
    for (const [event, spy] of Object.entries(spies)) {
      spy.calls.forEach(() => reached(event));
      spy.resetCalls();
    }
  }
  t.diagnostic(JSON.stringify(counts));
  const wanted = [
    ...Object.keys(spies),
    ...['recovery', 'work', 'stop', 'rest'].map((phase) => `crash in ${phase}`),
    'segment removed',
    'segment reused',
    'crash at put object',
    'crash at remove object',
    'erased',
    'failed sync',
    'waiting for room to write',
    'cut off an unfinished write',
  ];
  assert.deepEqual(
    wanted.filter((event) => !(event in counts)),
    [],
  );
});
