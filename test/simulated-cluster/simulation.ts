// Runs a whole cluster under a seed, strikes it with faults, and checks what its clients saw.
import { isConfirmed, organize } from '../../scripts/cluster/checker/history.js';
import { violationsIn } from '../../scripts/cluster/checker/rules.js';
import { loadFormats } from '../../src/message/formats.ts';
import { registerFormats } from '../../src/server/protocols.ts';
import { FAULTS } from './faults.ts';
import { Traffic } from './traffic.ts';
import { World } from './world.ts';

const PATIENCE_MS = 60_000;
const POLL_MS = 250;
/** Leases allow for clocks whose rates differ by 1%. */
const MOST_DRIFT = 0.0045;
/**
 * The shapes of a round: how many faults it has, and the longest that a fault lasts and that passes between two faults.
 * Faults that are shorter than every timeout meet a cluster that is at work, so they find the races. Longer faults
 * outlast a lease's echo, an election, or all timeouts.
 */
const ROUNDS = [
  { faults: 1, lastsMs: 25_000, gapMs: 1000 },
  { faults: 3, lastsMs: 16_000, gapMs: 3000 },
  { faults: 12, lastsMs: 6000, gapMs: 1000 },
  { faults: 40, lastsMs: 1500, gapMs: 300 },
  { faults: 200, lastsMs: 100, gapMs: 150 },
];
const MOST_KINDS_IN_A_ROUND = 6;

// A module that loaded during a run would take real time, which the seed does not fix.
await registerFormats();
await loadFormats();

class Simulation {
  faults = 0;
  #world;
  #traffic;

  constructor(world) {
    this.#world = world;
    this.#traffic = new Traffic(world);
  }

  async run(faults, nextRound) {
    const [world, traffic] = [this.#world, this.#traffic];
    for (const node of world.nodes) node.start();
    await this.#until('the nodes to start', () => world.nodes.every(({ isServing }) => isServing));
    await traffic.start();
    await this.#untilResumed();
    while (this.faults < faults) await this.#round(nextRound(world));
    traffic.finish();
    // The checker names what never came.
    await this.#until('', () => traffic.owed.size === 0).catch(() => {});
    await this.#untilQuiet();
  }

  /** Each of `plan` is a fault's `kind`, the time before it strikes, and the time for which it lasts. */
  async #round(plan) {
    const world = this.#world;
    const { clients, nodes, scheduler } = world;
    // A clock that is off drifts back, or a node would in the end be refused for its clock.
    for (const { clock } of nodes) {
      const drift = scheduler.random.pick([-MOST_DRIFT, 0, MOST_DRIFT]);
      clock.setRate(1 + (Math.abs(clock.leadMs) > 1000 ? -Math.sign(clock.leadMs) * MOST_DRIFT : drift));
    }
    const names = (list) => list.map(({ name }) => name);
    const label = `faults ${this.faults + 1} to ${(this.faults += plan.length)}`;
    world.record('fault', { label, victims: names(nodes), minority: [] });
    const record = world.events.at(-1);
    let at = 0;
    const strikes = plan.map(async ({ kind, strike = FAULTS[kind], gapMs, lastsMs }) => {
      await clients.pause((at += gapMs));
      const { label, heal, victims = nodes, minority = [] } = strike(world);
      world.log('strike', `${kind} ${label} for ${Math.round(lastsMs)} ms`);
      if (plan.length === 1) Object.assign(record, { victims: names(victims), minority: names(minority) });
      world.record('struck');
      await clients.pause(lastsMs);
      world.record('heal', { kind, label });
      heal();
    });
    await Promise.all(strikes);
    await this.#untilResumed();
    world.record('healed');
  }

  async #untilResumed() {
    const { now } = this.#world.scheduler;
    await this.#until('writes to resume', () => this.#traffic.hasResumedSince(now));
    await this.#until('binds to resume', () => this.#traffic.hasBoundSince(now));
  }

  /** Messages that were never confirmed may still be on their way to some of their subscriptions. */
  async #untilQuiet() {
    const { events, clients } = this.#world;
    for (let count = 0; count < events.length; await clients.pause(5000)) count = events.length;
  }

  async #until(what, isMet) {
    for (let waited = 0; !isMet(); waited += POLL_MS) {
      if (waited > PATIENCE_MS) throw new Error(`waited in vain for ${what}`);
      await this.#world.clients.pause(POLL_MS);
    }
  }
}

/** A round has only some kinds of fault, or the harshest kinds would hide the effects of the others. */
function randomRound(world) {
  const { scheduler } = world;
  const { random } = scheduler;
  const { faults, lastsMs, gapMs } = random.pick(ROUNDS);
  const kinds = world.shuffled(Object.keys(FAULTS)).slice(0, 1 + random.below(MOST_KINDS_IN_A_ROUND));
  return Array.from({ length: faults }, () => ({
    kind: random.pick(kinds),
    gapMs: scheduler.between(0, gapMs),
    lastsMs: scheduler.between(0, lastsMs),
  }));
}

/** `options` are those of `World`, and `nextRound`. Nothing else may use a timer or a clock while this runs. */
export async function simulate(seed, faults, { nextRound = randomRound, ...options } = {}) {
  const world = new World(seed, options);
  const simulation = new Simulation(world);
  const onCrash = (error) => world.abort(`a process crashed: ${error.stack}`);
  process.setUncaughtExceptionCaptureCallback(onCrash);
  const cause = await world.scheduler.run(world.clients, () =>
    Promise.race([simulation.run(faults, nextRound).catch(({ stack }) => stack), world.aborted.promise]),
  );
  process.setUncaughtExceptionCaptureCallback(null);
  world.record(cause === undefined ? 'end' : 'abort', { cause });
  const history = organize(world.events);
  return {
    events: world.events,
    violations: violationsIn(history),
    faults: simulation.faults,
    confirmed: [...history.messages.values()].filter(isConfirmed).length,
    seconds: world.scheduler.now / 1000,
  };
}
