// What must hold of a history. Each rule yields its violations, as a time and a description.
import { deliveriesTo, groupBy, isConfirmed } from './history.js';
import { precedes, reordered } from './order.js';

/** A node that was silent may be expelled just as its fault heals. */
const EXPULSION_GRACE_MS = 3000;

function* unfinished({ ending, lanes }) {
  if (ending?.type !== 'end')
    return yield [ending?.at ?? Infinity, ending?.cause ?? 'the history breaks off'];
  if (![...lanes.values()].some(({ messages }) => messages.some(isConfirmed)))
    return yield [ending.at, 'nothing was confirmed'];
  for (const { lane, doors = [], messages } of lanes.values()) {
    for (const door of doors) {
      if (!messages.some((message) => message.door === door && isConfirmed(message)))
        yield [ending.at, `nothing was confirmed in ${lane} by ${door}`];
    }
  }
}

/** Whether a subscription got a message of the key that may have been stored after this message. */
function gotLater(subscription, message, ofKey) {
  const isEarlier = (other) => other.sentAt < message.sentAt && precedes(other, message);
  return ofKey.some((other) => !isEarlier(other) && deliveriesTo(subscription, other).length > 0);
}

/**
 * Every subscription gets each confirmed message, and a log keeps whatever anyone has read from it. Outputs have the same
 * messages. In a compacted lane, a later message of the key will do.
 */
function* lost({ lanes, ending }) {
  if (ending?.type !== 'end') return;
  for (const { messages, subscriptions, isCompacted } of lanes.values()) {
    const isProcessed = subscriptions.some(({ isOutput }) => isOutput);
    const byKey = groupBy(messages, ({ key }) => key);
    for (const message of messages) {
      const wasInLog = message.deliveries.some(({ offset }) => isProcessed || offset !== undefined);
      if (!isConfirmed(message) && !wasInLog) continue;
      for (const subscription of subscriptions.filter((each) => deliveriesTo(each, message).length === 0)) {
        if (isCompacted && gotLater(subscription, message, byKey.get(message.key))) continue;
        yield [message.sentAt, `${message.id} never reached ${subscription.name}`];
      }
    }
  }
}

function* notBackedUp({ backups, lanes }) {
  for (const { lane, since, ids, at } of backups) {
    const kept = new Set(ids);
    for (const { id, confirmedAt } of lanes.get(lane).messages)
      if (confirmedAt < since && !kept.has(id)) yield [at, `a backup lacks ${id}`];
  }
}

function* invented({ deliveries }) {
  for (const { message, id, lane, subscription, at } of deliveries) {
    if (message === undefined) yield [at, `${subscription} got ${id}, which had not been sent to ${lane}`];
  }
}

/** A message is stored once, so it has one offset, and a subscription flags all its deliveries but the first. */
function* duplicated({ lanes }) {
  for (const { messages, subscriptions } of lanes.values()) {
    for (const message of messages.filter(({ mayRepeat }) => !mayRepeat)) {
      const offsets = new Set([message, ...message.deliveries].flatMap(({ offset }) => offset ?? []));
      if (offsets.size > 1)
        yield [message.sentAt, `${message.id} is at offsets ${[...offsets].join(' and ')}`];
      for (const subscription of subscriptions.filter(({ isReader, mayRepeat }) => !isReader && !mayRepeat)) {
        const [, again] = deliveriesTo(subscription, message).filter(
          ({ redelivered }) => redelivered === false,
        );
        if (again) yield [again.at, `${subscription.name} got ${message.id} twice as new`];
      }
    }
  }
}

/** An output is read once, after the last fault, so a second delivery means a second commit of the message. */
function* processedTwice({ lanes }) {
  for (const { messages, subscriptions } of lanes.values()) {
    for (const subscription of subscriptions.filter(({ isOutput }) => isOutput)) {
      for (const message of messages.filter((each) => deliveriesTo(subscription, each).length > 1))
        yield [message.sentAt, `${subscription.name} has ${message.id} more than once`];
    }
  }
}

/** After a compaction to the end, an audit finds only the last message of each key. */
function* notCompacted({ lanes, compactedAt }) {
  for (const { messages, subscriptions } of [...lanes.values()].filter(({ isCompacted }) => isCompacted)) {
    const earlier = messages.filter(({ confirmedAt }) => confirmedAt < compactedAt);
    for (const subscription of subscriptions.filter(({ isLate }) => isLate)) {
      const read = earlier.filter((message) => deliveriesTo(subscription, message).length > 0);
      for (const [first, second] of groupBy(read, ({ key }) => key).values())
        if (second) yield [first.sentAt, `${subscription.name} got ${first.id} beside ${second.id}`];
    }
  }
}

/** Every receipt and delivery agrees on which message an offset holds. */
function* forked({ messages, deliveries }) {
  const sightings = [...messages.values(), ...deliveries].filter(({ offset }) => offset !== undefined);
  for (const [place, seen] of groupBy(sightings, ({ lane, offset }) => `offset ${offset} of ${lane}`)) {
    const rival = seen.find(({ id }) => id !== seen[0].id);
    if (rival) yield [rival.at, `${place} held both ${seen[0].id} and ${rival.id}`];
  }
}

/** A reader may be sent offsets again when its stream moves, but misses no offset that compaction has left. */
function* skipped({ deliveries, lanes }) {
  const read = deliveries.filter(({ from, lane }) => from !== undefined && !lanes.get(lane).isCompacted);
  for (const [session, ofReader] of groupBy(read, (delivery) => delivery.session)) {
    let next = ofReader[0].from;
    for (const { offset, lane, at } of ofReader) {
      if (offset > next) yield [at, `${session} got offset ${offset} of ${lane} without ${next}`];
      next = Math.max(next, offset + 1);
    }
  }
}

function* confirmedByMinority({ faults, lanes }) {
  const replicated = [...lanes.values()].flatMap((lane) => (lane.isReplicated ? lane.messages : []));
  for (const { minority, struck, heal } of faults.filter((fault) => fault.minority.length > 0)) {
    for (const { id, machine, sentAt, confirmedAt } of replicated) {
      if (minority.includes(machine) && sentAt > struck && confirmedAt < heal) {
        yield [confirmedAt, `${machine} confirmed ${id} while it was cut off`];
      }
    }
  }
}

function* disconnected({ drops, faults }) {
  for (const { machine, cause, at } of drops) {
    const isStruck = ({ victims, excuse }) => victims.includes(machine) || (excuse && cause.includes(excuse));
    const explains = (fault) => isStruck(fault) && at >= fault.at && at <= fault.healed + EXPULSION_GRACE_MS;
    if (!faults.some(explains)) yield [at, `a client of ${machine}, which was not struck, lost its ${cause}`];
  }
}

export const RULES = {
  unfinished,
  lost,
  'not backed up': notBackedUp,
  invented,
  duplicated,
  'processed twice': processedTwice,
  'not compacted': notCompacted,
  forked,
  skipped,
  reordered,
  'confirmed by a minority': confirmedByMinority,
  disconnected,
};

/** Each violation has its `rule`, its `detail`, and the last `fault` before it. */
export function violationsIn(history) {
  return Object.entries(RULES).flatMap(([rule, find]) =>
    Array.from(find(history), ([at, detail]) => ({
      rule,
      detail,
      fault: history.faults.findLast((fault) => fault.at <= at)?.label,
    })),
  );
}
