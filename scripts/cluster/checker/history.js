// A history is a file with one event on each line, in JSON. Each has a `type`, and a time `at` in milliseconds.
//
// lane     lane, doors?, isReplicated, isCompacted, mayRepeat, processors,
//          subscriptions: [{name, door, isOrdered, isReader, isLate, isOutput, mayRepeat}]
// send     lane, id, key, machine, door, session    before the message is sent; a session is one channel or producer
// resend   id                                 an MQTT client sent it again, so it may be stored twice
// confirm  id, offset?                        after the confirm or receipt has come
// refuse   id                                 a nack, or the channel's end: it may or may not have been stored
// deliver  lane, id, subscription, session, offset?, redelivered?, from?    `from` is where a reader asked to start
// ack      id, subscription, session          before the ack or reject is sent
// drop     machine, cause                     a client that stays with one node lost its connection, channel or consumer
// fault    kind, label, victims, minority, excuse?, limitMs?, isServerShared?    then `struck`, `heal` and `healed`, which have no fields
// backup   lane, since, ids                   what a backup that began at `since` has of a queue that nobody has read
// compact                                     before the compacted lanes are compacted to their ends
// archived lane, bytes                        what a stream has in the archive, just before its audit
// end, or abort with a cause
import { createReadStream } from 'node:fs';
import { createInterface } from 'node:readline';

export async function readEvents(path) {
  const events = [];
  for await (const line of createInterface(createReadStream(path))) events.push(JSON.parse(line));
  return events;
}

/** Gathers the events by what they are about. Every list is in the order of time. */
export function organize(events) {
  const history = {
    lanes: new Map(),
    messages: new Map(),
    deliveries: [],
    drops: [],
    faults: [],
    backups: [],
    archivedBytes: 0,
  };
  const { lanes, messages, faults } = history;
  for (const event of events.toSorted((a, b) => a.at - b.at)) {
    const { type, at } = event;
    const message = messages.get(event.id);
    if (type === 'lane') lanes.set(event.lane, { ...event, messages: [] });
    else if (type === 'send') {
      const { mayRepeat } = lanes.get(event.lane);
      const sent = { ...event, mayRepeat, sentAt: at, confirmedAt: Infinity, deliveries: [], acks: [] };
      messages.set(event.id, sent);
      lanes.get(event.lane).messages.push(sent);
    } else if (type === 'confirm') Object.assign(message, { confirmedAt: at, offset: event.offset });
    else if (type === 'resend') message.mayRepeat = true;
    else if (type === 'deliver') {
      const delivery = { ...event, message: message?.lane === event.lane ? message : undefined };
      delivery.message?.deliveries.push(delivery);
      history.deliveries.push(delivery);
    } else if (type === 'ack') message?.acks.push(event);
    else if (type === 'drop') history.drops.push(event);
    else if (type === 'backup') history.backups.push(event);
    else if (type === 'compact') history.compactedAt = at;
    else if (type === 'archived') history.archivedBytes += event.bytes;
    else if (type === 'fault') faults.push({ ...event, struck: Infinity, heal: Infinity, healed: Infinity });
    else if (['struck', 'heal', 'healed'].includes(type)) faults.at(-1)[type] = at;
    else if (type === 'end' || type === 'abort') history.ending = event;
  }
  return history;
}

export const isConfirmed = (message) => message.confirmedAt < Infinity;

export const deliveriesTo = (subscription, message) =>
  message.deliveries.filter((delivery) => delivery.subscription === subscription.name);

export function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}
