// How long writes were held up on the machines that a fault did not strike.
import { groupBy } from './history.js';

/** A message waits from its sending until it, or a later message of its publisher, is confirmed. */
function waitsOf({ messages }) {
  return [...groupBy(messages, ({ machine, door }) => `${machine}/${door}`).values()].flatMap(
    (ofPublisher) => {
      let until = Infinity;
      return ofPublisher.toReversed().flatMap(({ machine, door, sentAt, confirmedAt }) => {
        until = Math.min(until, confirmedAt);
        return until < Infinity ? { door, machine, from: sentAt, until } : [];
      });
    },
  );
}

function longest(waits) {
  return waits.length > 0 ? Math.max(...waits.map(({ from, until }) => until - from)) : undefined;
}

/**
 * For each fault that was healed: `waitsMs`, by door, the longest wait that began before the healing did;
 * `healingMs`, the longest of a publish during the healing; and `recoveryMs`, how long the healing took.
 */
export function measureFaults({ lanes, faults }) {
  // The few messages to new queues have no steady publisher, so the time to a later confirm means nothing.
  const steady = [...lanes.values()].filter(({ lane, isReplicated }) => isReplicated && lane !== 'bound');
  const waits = steady.flatMap(waitsOf);
  return faults
    .filter(({ healed }) => healed < Infinity)
    .map(({ kind, limitMs, victims, at, heal, healed }) => {
      // Waiting before or after this fault is counted for the neighbouring faults.
      const own = waits
        .filter(({ machine, from, until }) => until > at && from < healed && !victims.includes(machine))
        .map(({ door, from, until }) => ({
          door,
          from: Math.max(from, at),
          until: Math.min(until, healed),
        }));
      const during = groupBy(
        own.filter(({ from }) => from < heal),
        ({ door }) => door,
      );
      return {
        kind,
        limitMs,
        waitsMs: Object.fromEntries(Array.from(during, ([door, ofDoor]) => [door, longest(ofDoor)])),
        healingMs: longest(own.filter(({ door, from }) => door !== 'declare' && from >= heal)),
        recoveryMs: healed - heal,
      };
    });
}
