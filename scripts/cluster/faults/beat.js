// All clients publish and ack on one beat, so that their writes share appends and a cluster needs little CPU. A fault
// strikes just after a beat, when most is in flight.
import { setTimeout as sleep } from 'node:timers/promises';
import { now } from './history.js';

export const USUAL_BEAT_MS = 400;
/** How soon a client that was lost connects again. */
export const RETRY_MS = 200;

/** A slower beat suits a machine that is short of CPU. The run's patience is counted in beats too. */
export let beatMs = USUAL_BEAT_MS;
let coming;

export function setBeat(ms) {
  beatMs = ms;
}

/** All who wait for a beat go on in the same turn. A timer may fire a millisecond early, which must not count twice. */
export function nextBeat() {
  return (coming ??= sleep(beatMs + 2 - ((now() + 2) % beatMs)).then(() => (coming = undefined)));
}

/** Whether the present beat is one of every `count`. */
export const isBeatOfEvery = (count) => Math.round(now() / beatMs) % count === 0;
