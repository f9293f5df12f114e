// NATS servers with JetStream. The facts that this follows are in docs/internals/cluster.md and raft-group.ts.
import { StreamRefusal } from '../../src/cluster/transport.ts';
import { RaftGroup } from './raft-group.ts';
import { Process } from './scheduler.ts';

const REPLICAS = 3;
/** A stream that has just been made is denied for a moment. */
const MOST_DENIAL_MS = 20;

export const NO_LEADER = new Error('no leader');
const NO_STREAM = new StreamRefusal('no-stream', 'stream not found');
const WRONG_LAST = new StreamRefusal('wrong-last', 'wrong last sequence');

export function matches(filter, subject) {
  if (!filter.endsWith('*') && !filter.endsWith('>')) return filter === subject;
  const prefix = filter.slice(0, -1);
  return subject.startsWith(prefix) && (filter.endsWith('>') || !subject.includes('.', prefix.length));
}

/** A stream's committed records. */
class Records {
  last = 0;
  bySequence = new Map();

  get first() {
    return this.bySequence.keys().next().value ?? (this.last && this.last + 1);
  }

  find(place) {
    if (typeof place === 'number') return this.bySequence.get(place);
    return [...this.bySequence.values()].findLast(({ subject }) => subject === place);
  }

  copy() {
    return Object.assign(new Records(), { last: this.last, bySequence: new Map(this.bySequence) });
  }
}

class Stream {
  records = new Records();
  /** For each replica that is out of touch, the last record that it has. */
  lagging = new Map();

  constructor(world, members, filter, keepsLatestOnly) {
    this.filter = filter;
    this.keepsLatestOnly = keepsLatestOnly;
    this.deniedUntil = world.scheduler.now + world.scheduler.between(0, MOST_DENIAL_MS);
    this.group = new RaftGroup(world, members);
    this.group.snapshot = () => this.records.copy();
  }

  /** The server of that name, if it follows the leader and no replica is behind. */
  followerNamed(name) {
    const { members, leader } = this.group;
    return members.find((each) => each.name === name && each !== leader && this.lagging.size === 0);
  }

  recordsAt(leader) {
    return this.group.deposed.get(leader)?.snapshot ?? this.records;
  }

  /** The check counts proposals that may never be committed. */
  append(leader, subject, bytes, expect, answer) {
    const records = this.recordsAt(leader);
    const proposed = leader === this.group.leader ? this.group.proposals.filter((each) => each.subject) : [];
    const { lastSequence = records.last + proposed.length, lastSubjectSequence } = expect ?? {};
    const isSubjectWrong =
      lastSubjectSequence !== undefined &&
      (proposed.some((each) => each.subject === subject) ||
        lastSubjectSequence !== (records.find(subject)?.sequence ?? 0));
    if (isSubjectWrong || lastSequence !== records.last + proposed.length) return answer(WRONG_LAST);
    this.group.propose(leader, { subject, answer, apply: () => this.#store(subject, bytes) });
  }

  /** As on a real server, a bound of 0 or 1 takes every record, and a bound beyond the end moves the end. */
  purge({ before, filter }) {
    const { records } = this;
    for (const { sequence, subject } of records.bySequence.values())
      if (filter ? matches(filter, subject) : sequence < before || before <= 1)
        records.bySequence.delete(sequence);
    records.last = Math.max(records.last, (before ?? 0) - 1);
  }

  readAt(replica, place, count) {
    const [found, last] = [[], this.lagging.get(replica) ?? Infinity];
    for (let record = this.records.find(place); record?.sequence <= last && found.length < count;) {
      found.push(record.bytes);
      record = this.records.find(record.sequence + 1);
    }
    return found;
  }

  #store(subject, bytes) {
    const { records } = this;
    if (this.keepsLatestOnly) records.bySequence.delete(records.find(subject)?.sequence);
    const sequence = ++records.last;
    records.bySequence.set(sequence, { sequence, subject, bytes });
    return sequence;
  }
}

export class NatsServer {
  /** How many faults have filled the server's store. */
  fillings = 0;
  /** The nodes' connections. */
  clients = new Set();

  constructor(world, name) {
    this.name = name;
    this.process = new Process(world.scheduler);
    world.network.add(this);
  }

  get isFull() {
    return this.fillings > 0;
  }
}

/** Each request begins at the client's server, `entry`, and its `answer` is called there with a value or an error. */
export class JetStreamModel {
  streams = new Map();
  #world;
  #meta;

  constructor(world) {
    this.#world = world;
    this.#meta = new RaftGroup(world, world.servers);
    world.network.listeners.push(() => this.#review());
  }

  get groups() {
    return [this.#meta, ...Array.from(this.streams.values(), ({ group }) => group)];
  }

  add(entry, answer, name, filter, keepsLatestOnly) {
    this.#changeStreams(entry, answer, () => {
      if (this.streams.has(name)) return;
      const members = this.#world.shuffled(this.#world.servers).slice(0, REPLICAS);
      this.streams.set(name, new Stream(this.#world, members, filter, keepsLatestOnly));
    });
  }

  delete(entry, answer, name) {
    this.#changeStreams(entry, answer, () => (this.streams.delete(name) ? undefined : NO_STREAM));
  }

  append(entry, answer, subject, bytes, expect) {
    for (const stream of this.streams.values()) {
      if (!matches(stream.filter, subject)) continue;
      return this.#toLeader(entry, answer, stream.group, (leader, reply) =>
        stream.append(leader, subject, bytes, expect, reply),
      );
    }
    answer(NO_LEADER);
  }

  purge(entry, answer, name, which) {
    this.#toStream(entry, answer, name, (stream, leader, reply) =>
      stream.group.propose(leader, { answer: reply, apply: () => stream.purge(which) }),
    );
  }

  stepDown(entry, answer, name, successor) {
    this.#toStream(entry, answer, name, ({ group }, leader, reply) =>
      reply(leader === group.leader ? group.stepDown(true, successor) : undefined),
    );
  }

  /** Answers with what `look` finds in the records as a leader, who may have been deposed, has them. */
  askLeader(entry, answer, name, look) {
    this.#toStream(entry, answer, name, (stream, leader, reply) =>
      reply(look(stream.recordsAt(leader), stream)),
    );
  }

  readReplica(entry, answer, name, place, count) {
    const { network, scheduler } = this.#world;
    const stream = this.streams.get(name);
    if (stream === undefined) return answer([]);
    const replica = scheduler.random.pick(stream.group.members);
    network.send(entry, replica, () => {
      const found = stream.readAt(replica, place, count);
      network.send(replica, entry, () => answer(found));
    });
  }

  #review() {
    const { network } = this.#world;
    this.#meta.review();
    for (const { group, lagging, records } of this.streams.values()) {
      group.review();
      for (const member of group.members) {
        if (
          !member.isFull &&
          group.members.some((other) => other !== member && network.connects(member, other))
        )
          lagging.delete(member);
        else if (!lagging.has(member)) lagging.set(member, records.last);
      }
    }
  }

  #changeStreams(entry, answer, apply) {
    this.#toLeader(entry, answer, this.#meta, (leader, reply) =>
      this.#meta.propose(leader, { answer: reply, apply }),
    );
  }

  #toStream(entry, answer, name, handle) {
    const stream = this.streams.get(name);
    if (stream === undefined || this.#world.scheduler.now < stream.deniedUntil)
      this.#toLeader(entry, answer, this.#meta, (_, reply) => reply(NO_STREAM));
    else this.#toLeader(entry, answer, stream.group, (leader, reply) => handle(stream, leader, reply));
  }

  /** NATS does not relay, so a request reaches only the leaders that `entry` has a route to. */
  #toLeader(entry, answer, group, handle) {
    const { network } = this.#world;
    const claimants = group.claimants.filter(({ isFull }) => !isFull);
    if (claimants.length === 0) return answer(NO_LEADER);
    for (const leader of claimants) {
      const reply = (value) => network.send(leader, entry, () => answer(value));
      network.send(entry, leader, () => group.claimants.includes(leader) && handle(leader, reply));
    }
  }
}
