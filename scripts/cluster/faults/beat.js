// All clients publish and ack on one beat, so that their writes share appends and a cluster needs little CPU. A fault
// strikes just after a beat, when most is in flight.
import { setTimeout as sleep } from 'node:timers/promises';
import { now } from './history.js';

export const BEAT_MS = 400;
/** How soon a client that was lost connects again. */
export const RETRY_MS = 200;

let coming;

/** All who wait for a beat go on in the same turn. A timer may fire a millisecond early, which must not count twice. */
export function nextBeat() {
  return (coming ??= sleep(BEAT_MS + 2 - ((now() + 2) % BEAT_MS)).then(() => (coming = undefined)));
}

/** Whether the present beat is one of every `count`. */
export const isBeatOfEvery = (count) => Math.round(now() / BEAT_MS) % count === 0;
