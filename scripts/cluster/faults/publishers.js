// AMQP publishers. None sends a message twice, so a message that is stored twice is the cluster's doing.
import { randomInt } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { nextBeat } from './beat.js';
import { bodyOf } from './bodies.js';

const KEYS = 3;
const MOST_UNCONFIRMED = 30;
const DECLARE_PAUSE_MS = [1000, 5000];
/** The largest sizes are more than NATS takes in one message. */
const LARGE_BODY = { oneIn: 50, sizes: [50_000, 1_500_000] };

export const BOUND_EXCHANGE = 'bound';

/** Sends one message, and resolves when it has been confirmed, refused, or lost with its channel. */
function send(history, channel, exchange, message, size) {
  history.record('send', message);
  return new Promise((resolve) => {
    channel.publish(exchange, message.key, bodyOf(message.id, size), { persistent: true }, (error) => {
      history.record(error ? 'refuse' : 'confirm', { id: message.id });
      resolve();
    });
  }).catch(() => {});
}

/** Publishes in small bursts, without waiting for confirms, until `stopped` is aborted. */
export function publish(history, link, { lane, isReplicated, hasLargeBodies }, stopped) {
  const { machine } = link;
  let count = 0;
  void link.keepChannel({ name: lane, isReplicated }, async (channel, session, ended) => {
    let unconfirmed = 0;
    for (; !ended.aborted && !stopped.aborted; await nextBeat()) {
      for (let burst = randomInt(1, 3); burst > 0 && unconfirmed < MOST_UNCONFIRMED; burst--) {
        const [id, key] = [`${lane}/${machine}/${++count}`, `${machine}${randomInt(KEYS)}`];
        const isLarge = hasLargeBodies && randomInt(LARGE_BODY.oneIn) === 0;
        const size = isLarge ? randomInt(...LARGE_BODY.sizes) : undefined;
        unconfirmed++;
        void send(history, channel, lane, { lane, id, key, machine, session }, size).then(
          () => unconfirmed--,
        );
      }
    }
  });
}

/** Declares and binds one queue after another, adds its name to `queues`, and publishes to it on `otherLink`. */
export function declare(history, link, otherLink, queues, stopped) {
  const { machine } = link;
  let other;
  void otherLink.keepChannel({ name: 'bound' }, async (channel, session, ended) => {
    other = { channel, session, ended };
  });
  void link.keepChannel({ name: 'declares' }, async (channel, session) => {
    for (; !stopped.aborted; await sleep(randomInt(...DECLARE_PAUSE_MS))) {
      const key = `declares/${machine}/${queues.length}`;
      queues.push(key);
      history.record('send', { lane: 'declares', id: key, key, machine, session });
      await channel.assertQueue(key, { arguments: { 'x-queue-type': 'quorum' } });
      await channel.bindQueue(key, BOUND_EXCHANGE, key);
      history.record('confirm', { id: key });
      if (other === undefined || other.ended.aborted || stopped.aborted) continue;
      const message = {
        lane: 'bound',
        id: `to-${key}`,
        key,
        machine: otherLink.machine,
        session: other.session,
      };
      void send(history, other.channel, BOUND_EXCHANGE, message);
    }
  });
}
