// Finds every confirmed message by reading the queues, the streams and the held messages, and compares the broker's counts with that.
import assert from 'node:assert/strict';
import { httpRequest } from '../support/http.ts';
import { Consumers, idOf } from './consumers.ts';

const idsOf = (messages) => messages.map(({ payload }) => idOf(payload));
export const DROP_REASONS = ['rejected', 'expired', 'maxlen', 'delivery_limit'];
export const sum = (values) => values.reduce((total, value) => total + value, 0);

async function scrape({ rig }) {
  const { text } = await httpRequest('GET', `${rig.httpUrl}/metrics/per-object`);
  const samples = Array.from(text.matchAll(/^(\w+)(\{.*\})? (\S+)$/gm), ([, ...parts]) => parts);
  return (series, label = '') =>
    sum(
      samples
        .filter(([name, labels = '']) => name === series && labels.includes(label))
        .map(([, , value]) => Number(value)),
    );
}

/** By cause, how many messages the broker says have gone since the world began. */
export async function countsOf(world, metric) {
  metric ??= await scrape(world);
  const counts = [
    ...DROP_REASONS.map((reason) => [reason, metric('keyway_messages_dropped_total', `reason="${reason}"`)]),
    ['compacted', metric('keyway_queue_messages_compacted_total')],
    ['evicted', metric('keyway_held_evicted_total')],
    ['expired while held', metric('keyway_held_expired_total')],
  ];
  return Object.fromEntries(
    counts.map(([cause, count]) => [cause, count + (world.earlierCounts[cause] ?? 0)]),
  );
}

/** Returns the states that it found messages in, and the causes by which some have gone. */
export async function audit(world, { mayLose }) {
  await world.settle();
  const metric = await scrape(world);
  const places = new Map(Array.from(world.acked, (id) => [id, 'acked']));
  const place = (id, where) => {
    assert.ok(world.confirmed.has(id), `message ${id} was refused, yet is ${where}`);
    assert.ok(!places.has(id), `message ${id} is both ${places.get(id)} and ${where}`);
    assert.ok(!world.gone.has(id), `message ${id} had gone, and is ${where} again`);
    places.set(id, where);
  };
  const listing = await world.rig.http('GET', 'queues');
  const states = [
    ...(await auditQueues(world, listing, metric, place)),
    ...(await auditHeld(world, metric, place)),
  ];
  for (const stream of world.streams) await auditStream(world, stream, listing, metric, place);

  const before = world.causes ?? {};
  world.counts = await countsOf(world, metric);
  const { compacted, ...counts } = world.counts;
  assert.equal(compacted, world.latest.removed.size, 'what compaction has removed is counted');
  const causes = (world.causes = { ...counts, ...world.destroyed });
  for (const id of world.confirmed.keys()) if (!places.has(id)) world.gone.add(id);
  assert.equal(
    world.gone.size,
    sum(Object.values(causes)),
    `what has gone is counted: ${JSON.stringify(causes)}`,
  );
  const risen = Object.keys(causes).filter((cause) => causes[cause] > (before[cause] ?? 0));
  for (const cause of risen) assert.ok(mayLose?.includes(cause) ?? true, `the step lost messages: ${cause}`);
  return [...states, ...risen];
}

async function auditQueues({ rig, dead, queues, consumers }, listing, metric, place) {
  const states = [];
  for (const queue of [dead, ...queues]) {
    const { name } = queue;
    const ids = idsOf(await rig.browse(name));
    for (const id of ids) place(id, `in ${name}`);
    const held = consumers.heldIn(queue);
    for (const id of held) assert.ok(ids.includes(id), `unacked message ${id} has left ${name}`);

    const row = listing.find((each) => each.name === name);
    const counts = {
      ready: row.messages_ready,
      unacked: row.messages_unacknowledged,
      waiting: row.messages_delayed + row.messages_dlx,
    };
    const label = `queue="${name}"`;
    assert.equal(row.messages, ids.length, `messages of ${name}`);
    assert.equal(counts.unacked, held.length, `unacked messages of ${name}`);
    assert.equal(sum(Object.values(counts)), ids.length, `states of ${name}: ${JSON.stringify(counts)}`);
    assert.equal(metric('rabbitmq_queue_messages', label), ids.length, `the metric of ${name}`);
    assert.equal(metric('rabbitmq_queue_messages_ready', label), counts.ready, `the ready metric of ${name}`);
    assert.equal(row.lag, ids.length, `lag of ${name}`);
    states.push(...Object.keys(counts).filter((state) => counts[state] > 0));
    if (queue === dead && ids.length > 0) states.push('dead-lettered');
  }
  const { queue_totals: totals } = await rig.http('GET', 'overview');
  assert.equal(totals.messages, sum(listing.map(({ messages }) => messages)), 'the total in the overview');
  return states;
}

/** A stream has all that was confirmed, at the offsets in which it was, but for messages with a later one of their key. */
async function auditStream(world, stream, listing, metric, place) {
  const { name, log, removed, owed } = stream;
  const row = listing.find((each) => each.name === name);
  // Readers see the bodies, so the stream is browsed only to learn what it has lost.
  if (row.messages !== log.length - removed.size) await noteRemovals(world, stream);
  assert.equal(row.messages, log.length - removed.size, `messages of ${name}`);
  for (const id of owed) place(id, `owed by ${name}`);
  const label = `queue="${name}",subscription="${Consumers.SUBSCRIPTION}"`;
  assert.equal(metric('keyway_lag_messages', label), owed.size, `lag of ${name}`);
  assert.equal(metric('keyway_missed_messages', label), 0, `missed messages of ${name}`);

  const pending = [...world.transactions].flatMap(({ acks }) => acks);
  const unacked = new Set([...world.consumers.heldIn(stream), ...pending].filter((id) => owed.has(id)));
  // After a restart, a subscription counts what transactions have acked only once a consumer has opened it.
  const isOpen = world.consumers.opened.has(stream);
  assert.equal(row.messages_unacknowledged, isOpen ? unacked.size : 0, `unacked messages of ${name}`);
}

async function noteRemovals({ rig, confirmed, destroyed }, { name, settings, log, removed, owed }) {
  const messages = await rig.browse(name);
  for (const { offset, payload } of messages)
    assert.equal(idOf(payload), log[offset], `offset ${offset} of ${name}`);
  const kept = new Set(idsOf(messages));
  const lastOfKey = new Map(log.map((id) => [confirmed.get(id).headers.item, id]));
  for (const id of log.filter((each) => !kept.has(each))) {
    assert.ok(
      settings.compact && lastOfKey.get(confirmed.get(id).headers.item) !== id,
      `${name} has lost ${id}`,
    );
    removed.add(id);
    if (owed.delete(id)) destroyed.superseded++;
  }
}

async function auditHeld({ rig }, metric, place) {
  const messages = await rig.held('');
  for (const message of messages) place(idOf(message.payload), `held as ${message.reason}`);
  const rows = await rig.http('GET', 'keyway/held/%2F');
  assert.equal(sum(rows.map((row) => row.messages)), messages.length, 'the list of held messages');
  assert.equal(metric('keyway_held_messages'), messages.length, 'the metric of held messages');
  return messages.map(({ reason }) => reason);
}
