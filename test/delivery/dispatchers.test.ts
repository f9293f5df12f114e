// Plays seeded random histories against each dispatcher, and checks every delivery against a model.
// SEED=1 ROUNDS=500 node scripts/test.js delivery/dispatchers plays others, and more.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { ConsumerQueue } from '../../src/delivery/dispatchers/consumer-queue.ts';
import { DISPATCH_MODES, PLAIN_RULES } from '../../src/delivery/rules.ts';
import { range } from '../support/amqp.ts';
import { Random } from '../support/random.ts';
import { Model } from './model.ts';
import { attach, makeMessage, Rig, TINY_SIZES } from './rig.ts';

const SEED = Number(process.env.SEED ?? 1);
const ROUNDS = Number(process.env.ROUNDS ?? 20);
const STEPS = 200;
const NAMES = ['ann', 'bob', 'cat', 'dan', 'eve'];
const KEYS = ['', ...range(7, (i) => `key-${i}`)];

function chooseRules(dispatch, isStream, random) {
  const isSingle = dispatch === 'exclusive' || dispatch === 'failover';
  const retryDelay = { afterFailure: true, afterReturn: false, minMs: 20, maxMs: 50 };
  const counting = { returns: 'counted', deliveryLimit: 2, durableOnly: true };
  return {
    ...PLAIN_RULES,
    dispatch,
    ...(isSingle && { singleActive: { byPriority: true, awaitsCancelled: true } }),
    ...((isStream || random.oneIn(2)) && { ...counting, ...(random.oneIn(2) && { retryDelay }) }),
    ...(!isStream && {
      ...(random.oneIn(2) && { priorities: { highest: 2, usual: 0 } }),
      ...(random.oneIn(2) && { timeToLive: (message) => message.expiration }),
      ...(random.oneIn(4) && { maxLength: 15 }),
      ...(random.oneIn(4) && { maxBytes: 600 }),
    }),
  };
}

/** One history, of a queue or of a named subscription on a stream. */
class Play {
  #failure;
  #published = 0;
  #paused = new Set();

  constructor(dispatch, seed) {
    this.random = new Random(seed);
    this.isStream = this.random.oneIn(3);
    this.rules = chooseRules(dispatch, this.isStream, this.random);
    this.rig = new Rig({ sizes: TINY_SIZES });
    this.model = new Model(this.rules, this.rig);
  }

  async run() {
    const weights = { publish: 8, settleOne: 24, join: 4, cancel: 1, leave: 1, pause: 2, wait: 3 };
    Object.assign(weights, this.isStream ? { truncate: 1, ackFromElsewhere: 2 } : { sweep: 1 });
    const common = Object.entries(weights).flatMap(([step, weight]) => range(weight, () => step));
    const rare = ['restart', 'renewRules', this.isStream ? 'ackCumulatively' : 'purge'];
    await this.#open();
    for (let i = 0; i < STEPS; i++) {
      await this[this.random.pick(this.random.oneIn(30) ? rare : common)]();
      // The next step finds the subscription at rest, part of the way there, or not yet started.
      if (this.random.oneIn(3)) await this.#rest();
      else if (this.random.oneIn(2)) await nextTurn();
    }
    await this.#drain();
    await this.#close();
  }

  publish() {
    const { random } = this;
    for (let count = 1 + random.below(6); count > 0; count--) {
      const offset = this.#published++;
      const parts = { key: random.pick(KEYS), body: String(offset).padEnd(5 + random.below(70), '.') };
      if (random.oneIn(3)) parts.priority = random.below(4);
      if (this.rules.timeToLive && random.oneIn(2)) parts.ttl = 1 + random.below(150);
      this.rig.publish(parts);
      this.model.publish(offset, parts);
    }
  }

  settleOne() {
    const message = this.random.pick(this.model.delivered);
    if (message) this.#settle(message, this.random.pick(['ack', 'ack', 'ack', 'requeue', 'fail', 'reject']));
  }

  join(options = { prefetch: 1 + this.random.below(6), autoAck: this.random.oneIn(15) }) {
    const { model, random } = this;
    const name = random.pick(NAMES.filter((each) => !model.consumers.some((other) => other.name === each)));
    if (name === undefined) return;
    const onDelivery = this.#checked((consumer, delivery) => {
      model.deliver(consumer, delivery);
      if (consumer.autoAck) model.messages.delete(delivery.offset);
    });
    const recipient = { hasRoom: () => !this.#paused.has(name), onDelivery };
    const join = () => attach(this.subscription, { name, ...options }, recipient);
    if (this.rules.dispatch === 'exclusive' && model.consumers.length > 0)
      assert.throws(join, /exclusive use/);
    else model.setConsumers([...model.consumers, join()]);
  }

  /** The consumer keeps what it holds. */
  cancel(consumer = this.random.pick(this.model.consumers)) {
    consumer?.cancel();
    this.model.setConsumers(this.model.consumers.filter((other) => other !== consumer));
  }

  leave(consumer = this.random.pick(this.model.consumers)) {
    this.cancel(consumer);
    for (const message of this.model.delivered.filter(({ holder }) => holder === consumer))
      this.#settle(message, 'fail');
  }

  /** As when a socket fills up, or drains. */
  pause() {
    const consumer = this.random.pick(this.model.consumers);
    if (consumer === undefined) return;
    if (this.#paused.delete(consumer.name)) consumer.wake();
    else this.#paused.add(consumer.name);
  }

  wait() {
    return this.rig.clock.pass(1 + this.random.below(40));
  }

  /** As when a policy changes something that has no bearing on the order. */
  renewRules() {
    this.subscription.setRules({ ...this.rules });
  }

  purge() {
    const { queued } = this.model;
    assert.equal(this.subscription.removals.purge(), queued.length);
    this.model.forget(queued);
  }

  /** What retention does. */
  truncate() {
    const { log } = this.rig;
    const offset = log.start + this.random.below(log.durableEnd - log.start + 1);
    this.subscription.removals.loseBelow(offset);
    log.truncate(offset);
    this.model.remove(
      this.model.where((message) => message.offset < offset),
      true,
    );
  }

  /** A Pulsar client may ack a message that is ready, waiting, or with another consumer. Pulsar has no fair dispatch. */
  ackFromElsewhere() {
    const message = this.random.pick(this.model.where(({ leaving }) => !leaving));
    if (message === undefined || this.rules.dispatch === 'fair') return;
    this.subscription.removals.skip(message.offset);
    this.model.remove([message], false);
  }

  ackCumulatively() {
    const offset = this.random.below(this.#published + 1);
    this.subscription.removals.skipBelow(offset);
    this.model.remove(
      this.model.where((message) => message.offset < offset),
      false,
    );
  }

  /** Takes out a ready message while other steps go on, and then removes it or, as if its copy had failed, puts it back. */
  async sweep() {
    const { model, random, subscription } = this;
    await this.#rest();
    const message = random.pick(model.ready);
    if (message === undefined) return;
    assert.ok(subscription.removals.withdraw(message.offset, makeMessage(message.parts)));
    message.isWithdrawn = true;
    model.forget([]);
    this[random.pick(['join', 'leave', 'settleOne', 'purge'])]();
    await this.#rest();
    message.isWithdrawn = false;
    if (random.oneIn(2)) return subscription.removals.putBack(message.offset);
    subscription.removals.skip(message.offset);
    model.remove([message], false);
  }

  async restart() {
    await this.#rest();
    await this.#close();
    this.model.restart();
    await this.wait();
    await this.#open();
  }

  async #open() {
    const { log } = await this.rig.start();
    const cursor = this.isStream ? (log.cursor('named') ?? log.placeCursor('named', 0)) : log.retained;
    const discard = this.#checked((message, reason) => this.model.discard(String(message.body), reason));
    this.subscription = this.rig.subscribe(this.rules, discard, cursor);
  }

  async #close() {
    this.subscription.close();
    await this.rig.stop();
  }

  #settle(message, verdict) {
    const { holder, offset } = message;
    if (verdict === 'ack' || verdict === 'reject') holder[verdict](offset);
    else holder.requeue(offset, verdict === 'fail');
    if (this.model.answerRemoved(message, verdict === 'ack')) return;
    if (verdict === 'ack') this.model.messages.delete(offset);
    else if (verdict === 'reject') Object.assign(message, { holder: undefined, leaving: 'rejected' });
    else this.model.requeue(message, verdict === 'fail');
  }

  async #rest() {
    await this.rig.clock.settle();
    if (this.#failure) throw this.#failure;
    this.model.checkAtRest(this.subscription);
  }

  async #drain() {
    for (const consumer of this.model.consumers) this.cancel(consumer);
    for (const message of this.model.delivered) this.#settle(message, 'requeue');
    this.#paused.clear();
    this.join({ autoAck: true });
    await this.rig.clock.pass(100);
    await this.#rest();
    assert.deepEqual([...this.model.messages.values()], []);
  }

  /** For what the subscription calls, which must not throw into it. */
  #checked(check) {
    return (...parts) => {
      try {
        check(...parts);
      } catch (error) {
        this.#failure ??= error;
      }
      return true;
    };
  }
}

for (const dispatch of DISPATCH_MODES) {
  test(`${dispatch} dispatch keeps its promises through random histories`, async () => {
    for (let seed = SEED; seed < SEED + ROUNDS; seed++) {
      const play = new Play(dispatch, seed);
      await play.run().catch((cause) => {
        throw new Error(`SEED=${seed} with ${JSON.stringify(play.rules)}: ${cause.message}`, { cause });
      });
    }
  });
}

test('the queue of consumers keeps the order of a stable sort by priority', () => {
  const random = new Random(SEED);
  const consumers = range(12, (id) => ({ id, priority: id % 4 }));
  const queue = new ConsumerQueue();
  let model = [];
  for (let step = 0; step < 2000; step++) {
    const consumer = random.pick(consumers);
    const [isIn, leaves] = [model.includes(consumer), random.oneIn(3)];
    if (leaves) assert.equal(queue.remove(consumer), isIn);
    else if (isIn) queue.moveBehindEquals(consumer);
    else queue.add(consumer);
    const others = model.filter((each) => each !== consumer);
    model = leaves ? others : [...others, consumer].sort((a, b) => b.priority - a.priority);
    assert.deepEqual(
      Array.from(queue, ({ id }) => id),
      model.map(({ id }) => id),
    );
  }
});
