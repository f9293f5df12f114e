// Runs jobs into a shortage, and out of it again.
import assert from 'node:assert/strict';
import { publish } from '../support/amqp.ts';
import { JOBS } from './jobs.ts';
import { bodiesOf } from './site.ts';

/** What became of a job during a shortage: it was done, or it was done unasked afterwards, or its request failed. */
export const [GOES_ON, WAITS, REFUSED] = ['goes on', 'waits', 'refused'];

class Run {
  constructor(site, name) {
    Object.assign(this, { site, name, job: JOBS[name]() });
  }

  start() {
    this.failure = undefined;
    this.isAnswered = this.job.start === undefined;
    new Promise((resolve) => resolve(this.job.start?.(this.site))).then(
      () => (this.isAnswered = true),
      (error) => (this.failure = error),
    );
  }

  /** A node that is joining afresh has no queues to look at. */
  async isDone() {
    try {
      return (this.wasDone ||= this.isAnswered && ((await this.job.isDone?.(this.site)) ?? !this.job.isDone));
    } catch (error) {
      this.problem = error;
      return false;
    }
  }

  async outcome() {
    if (this.failure !== undefined) return REFUSED;
    return (await this.isDone()) ? GOES_ON : WAITS;
  }

  async finish() {
    const isOver = () => (this.failure === undefined ? this.isDone() : this.start());
    await this.site.until(isOver).catch((cause) => {
      throw new Error(`${this.name} did not recover`, { cause: this.failure ?? this.problem ?? cause });
    });
  }
}

/**
 * A shortage has `begin` and `end`. The broker must log what it `says`, and then be well again by itself. `watch` is
 * given the jobs' runs, and resolves when the shortage has lasted long enough.
 */
export async function exhaust(site, shortage, names, watch) {
  const runs = names.map((name) => new Run(site, name));
  const began = Date.now();
  await site.fill('bystander', 'quorum');
  for (const { job } of runs) await job.prepare?.(site);
  await shortage.prepare?.(site);
  // In real time, the deadlines must allow for a busy machine.
  if (site.options.clock === undefined) site.delayMs = 1000 * Math.ceil(20 + (Date.now() - began) / 1000);
  for (const { job } of runs) await job.arm?.(site);
  await site.until(() => site.durably('bystander', () => true));

  const logged = site.rig.log.length;
  const hasSaid = () => site.hasLogged(shortage.says, logged);
  await shortage.begin(site);
  try {
    for (const { name, job } of runs)
      assert.ok(job.start || !(await job.isDone(site)), `${name} came too early`);
    for (const run of runs) run.start();
    await watch(runs, hasSaid);
  } finally {
    await shortage.end(site);
  }

  for (const run of runs) await run.finish();
  await site.until(() => isWell(site));
  await site.connect();
  await publish(site.channel, '', 'bystander', ['after']);
  const verify = async () => {
    await site.assertHas('bystander', [...bodiesOf('bystander'), 'after']);
    for (const { job } of runs) await job.verify(site);
  };
  await verify();
  await site.restart();
  await verify();
  await site.until(() => hasFoundItsObjects(site));
}

function hasFoundItsObjects({ broker: { storage } }) {
  const segments = [...storage.stores].flatMap(({ manifest }) => [...manifest.segments]);
  return segments.every(({ archived }) => archived === undefined || archived.isFound);
}

function isWell({ broker: { alarms, storage } }) {
  return alarms.reason === undefined && storage.context.archive.isUp;
}
