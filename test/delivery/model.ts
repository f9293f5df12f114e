// What a subscription may and must do, said as plainly as possible: every question is a scan of all messages.
import assert from 'node:assert/strict';
import { hashKey } from '../../src/message/message.ts';
import { range } from '../support/amqp.ts';

const laneOf = ({ level, key }) => `${level}/${key}`;

export class Model {
  /** By offset, those not yet acked or discarded. Each may have a `holder`, a `retryAt` or a reason for `leaving`. */
  messages = new Map();
  /** In order of arrival, without the cancelled. */
  consumers = [];
  /** Messages that were removed while a consumer held them, and that it has yet to answer for. */
  unanswered = new Set();
  /** How many messages retention took that no consumer acked. */
  missed = 0;
  #rules;
  #rig;
  /** The ring of each set of consumers since the last rest, newest last. Any of them may be the one in force. */
  #rings = [[]];
  /** For each lane, the others that were waiting at its last turn and have not had theirs since. */
  #turnsOwed = new Map();
  #hasSeenPriority = false;

  constructor(rules, rig) {
    this.#rules = rules;
    this.#rig = rig;
  }

  get #now() {
    return this.#rig.clock.now();
  }

  where(condition) {
    return [...this.messages.values()].filter(condition);
  }

  get queued() {
    return this.where(({ holder, leaving, isWithdrawn }) => !holder && !leaving && !isWithdrawn);
  }

  /** The deliveries that await an answer. */
  get delivered() {
    return [...this.where(({ holder }) => holder), ...this.unanswered];
  }

  get ready() {
    return this.queued.filter(({ retryAt }) => retryAt <= this.#now);
  }

  setConsumers(consumers) {
    this.consumers = consumers;
    const pointsOf = (owner) => range(100, (i) => ({ owner, at: hashKey(owner.name + i) }));
    if (this.#rules.dispatch === 'key-shared')
      this.#rings.push(consumers.flatMap(pointsOf).sort((a, b) => a.at - b.at));
  }

  publish(offset, parts) {
    const { key, body, priority, ttl = Infinity } = parts;
    const level = Math.min(priority ?? 0, this.#rules.priorities?.highest ?? 0);
    const deadline = this.#now + ttl;
    this.messages.set(offset, { offset, parts, key, body, level, deadline, retryAt: 0, failures: 0 });
    if (priority !== undefined && !this.#hasSeenPriority) this.#turnsOwed.clear();
    this.#hasSeenPriority ||= priority !== undefined;
  }

  deliver(consumer, { offset, message: sent, attempts, redelivered }) {
    const message = this.messages.get(offset);
    assert.ok(this.ready.includes(message), `${offset} was not ready`);
    assert.equal(String(sent.body), message.body);
    assert.equal(attempts?.failures ?? 0, message.failures);
    assert.ok(redelivered || !message.wasReturned, `${offset} is not flagged as redelivered`);
    assert.ok(message.deadline > this.#now, `${offset} had expired`);
    assert.ok(this.consumers.includes(consumer), 'a cancelled consumer was served');
    assert.ok(consumer.unacked <= consumer.prefetch, 'the prefetch was exceeded');
    const rings = this.#rings.filter((ring) => this.#mayHave(consumer, message, ring));
    assert.ok(rings.length > 0, `${consumer.name} may not have ${offset}`);
    const visible = this.#visible();
    assert.ok(visible.includes(message), `${offset} was not durable`);
    const overtaken = rings.map((ring) =>
      visible.find((other) => this.#goesBefore(other, message, consumer, ring)),
    );
    assert.ok(overtaken.includes(undefined), `${offset} overtook ${overtaken[0]?.offset}`);
    if (this.#rules.dispatch === 'fair') this.#takeTurn(message, visible);
    message.holder = consumer;
  }

  requeue(message, isFailure) {
    const { returns, retryDelay, deliveryLimit } = this.#rules;
    Object.assign(message, { holder: undefined, wasReturned: true });
    if (returns !== 'counted') return;
    message.failures += Number(isFailure);
    if (message.failures > deliveryLimit) message.leaving = 'delivery_limit';
    else if (retryDelay && isFailure)
      message.retryAt = this.#now + Math.min(retryDelay.minMs * message.failures, retryDelay.maxMs);
  }

  discard(body, reason) {
    const [message] = this.where((each) => each.body === body && !each.holder);
    assert.ok(message, `${body} was discarded twice, or from under a consumer`);
    if (reason === 'expired') assert.ok(message.deadline <= this.#now, `${body} expired early`);
    else if (reason === 'maxlen') assert.ok(this.#isOverLimit(), `${body} was dropped within the limits`);
    else assert.equal(reason, message.leaving);
    this.messages.delete(message.offset);
    for (const owed of this.#turnsOwed.values()) owed.delete(laneOf(message));
  }

  forget(messages) {
    for (const { offset } of messages) this.messages.delete(offset);
    this.#turnsOwed.clear();
  }

  /** Messages are taken wherever they are, and from then on block nothing. */
  remove(messages, byRetention) {
    this.forget(messages);
    for (const message of messages) {
      if (message.holder) this.unanswered.add(Object.assign(message, { byRetention }));
      else if (byRetention) this.missed++;
    }
  }

  /** Returns whether the message had been removed. */
  answerRemoved(message, isAck) {
    if (!this.unanswered.delete(message)) return false;
    if (message.byRetention && !isAck) this.missed++;
    return true;
  }

  restart() {
    this.setConsumers([]);
    this.#turnsOwed.clear();
    this.#hasSeenPriority = false;
    for (const message of this.unanswered) this.answerRemoved(message, false);
    for (const message of this.messages.values()) message.holder = undefined;
  }

  /** Checks that nothing is left undone. */
  checkAtRest(subscription) {
    const { ready } = this;
    const held = this.where(({ holder }) => holder).length;
    const { total, unacked, delayed } = subscription.account;
    this.#rings = this.#rings.slice(-1);
    // A ready message that was acked from elsewhere stays in the backlog until its turn comes.
    const acked = range(subscription.log.end).filter(
      (at) => subscription.isReady(at) && !subscription.cursor.unacked.has(at),
    );
    assert.equal(subscription.ready - acked.length, ready.length);
    assert.deepEqual(
      [total, unacked, delayed],
      [
        this.messages.size,
        held + this.where(({ isWithdrawn }) => isWithdrawn).length,
        this.queued.length - ready.length,
      ],
    );
    assert.equal(subscription.unacked, held + this.unanswered.size);
    assert.equal(subscription.cursor.missed, this.missed);
    assert.deepEqual(
      this.where(({ leaving }) => leaving),
      [],
      'a dead letter has not left',
    );
    assert.ok(!ready.some(({ deadline }) => deadline <= this.#now), 'an expired message is still there');
    assert.ok(ready.length === 0 || !this.#isOverLimit(), 'a limit is exceeded');
    const visible = this.#visible();
    for (const consumer of this.consumers.filter((each) => each.hasRoom())) {
      const stalled = visible.find((message) => this.#mayHave(consumer, message, this.#rings[0]));
      assert.ok(!stalled, `${stalled?.offset} could go to ${consumer.name}`);
    }
  }

  #visible() {
    const end = this.#rules.durableOnly ? this.#rig.log.durableEnd : Infinity;
    return this.ready.filter((each) => each.offset < end && each.deadline > this.#now);
  }

  #isOverLimit() {
    const bytes = this.ready.reduce((sum, { body }) => sum + body.length, 0);
    return this.queued.length > this.#rules.maxLength || bytes > this.#rules.maxBytes;
  }

  #mayHave(consumer, { key }, ring) {
    const isWithAnother = ({ holder }) => holder !== undefined && holder !== consumer;
    if (this.#rules.singleActive) {
      const highest = Math.max(...this.consumers.map(({ priority }) => priority));
      const equals = this.consumers.filter(({ priority }) => priority === highest);
      const isNext = equals[0] === consumer;
      return isNext && this.where(isWithAnother).length === 0;
    }
    if (this.#rules.dispatch !== 'key-shared' || key === '') return true;
    const hash = hashKey(key);
    const { owner } = ring.find(({ at }) => at >= hash) ?? ring[0] ?? {};
    const blocks = (other) => other.key === key && (isWithAnother(other) || other.retryAt > this.#now);
    return owner === consumer && this.where(blocks).length === 0;
  }

  #goesBefore(other, message, consumer, ring) {
    if (other.level !== message.level)
      return other.level > message.level && this.#mayHave(consumer, other, ring);
    const ordersByKey = ['key-shared', 'fair'].includes(this.#rules.dispatch);
    return other.offset < message.offset && (!ordersByKey || other.key === message.key);
  }

  #takeTurn(message, visible) {
    const lane = laneOf(message);
    assert.deepEqual([...(this.#turnsOwed.get(lane) ?? [])], [], `${lane} went twice before these`);
    this.#turnsOwed.set(lane, new Set(visible.filter(({ level }) => level === message.level).map(laneOf)));
    for (const owed of this.#turnsOwed.values()) owed.delete(lane);
  }
}
