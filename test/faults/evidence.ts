// Evidence that a seeded run has used what it set out to use.
import assert from 'node:assert/strict';
import { mock } from 'node:test';
import { IoThreads } from '../../src/protocols/shared/threads/io-threads.ts';
import { DOOR_NAMES, DOORS } from '../support/doors/index.ts';

/** Each kind of batch that a protocol has, such as `pulsar LZ4`. */
export const BATCHES = DOOR_NAMES.flatMap((name) => DOORS[name].batches.map((batch) => `${name} ${batch}`));

export class Evidence {
  counts = {};
  #adopt = mock.method(IoThreads.prototype, 'adopt').mock;

  note(event) {
    this.counts[event] = (this.counts[event] ?? 0) + 1;
  }

  assertHas(t, events) {
    if (this.#adopt.callCount() > 0) this.counts['socket on an I/O thread'] = this.#adopt.callCount();
    t.diagnostic(JSON.stringify(this.counts, Object.keys(this.counts).sort()));
    const missed = events.filter((event) => !(event in this.counts));
    assert.ok(missed.length === 0, `the run has missed: ${missed.join(', ')}`);
  }
}

/** Gives a test of whether an offset of a stream is now only in the archive. */
export function onlyArchived({ server }, stream) {
  const { parts } = server.broker.vhosts.get('/').queues.get(stream).log.index;
  const remote = parts.filter(({ segment }) => !segment.isLocal).map(({ first, end }) => ({ first, end }));
  return (offset) => remote.some(({ first, end }) => offset >= first && offset < end);
}
