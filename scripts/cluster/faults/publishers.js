// Publishers. Only MQTT's client sends a message twice, so any other that is stored twice is the cluster's doing.
import { randomInt } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { beatMs, isBeatOfEvery, nextBeat } from './beat.js';
import { bodyOf } from './bodies.js';

const KEYS = 3;
/** MQTT's client resends one message at a time, so a slow lane leaves it few. */
const MOST_UNCONFIRMED = { usual: 30, slow: 5 };
const DECLARE_PAUSE_BEATS = [3, 13];
/** The largest sizes are more than NATS takes in one message. */
const LARGE_BODY = { oneIn: 50, sizes: [50_000, 1_500_000] };

export const BOUND_EXCHANGE = 'bound';

/** Sends one message, and resolves when it has been confirmed or refused. */
function send(history, channel, message, { size, ...address }) {
  const { id, key } = message;
  history.record('send', message);
  const onResend = () => history.record('resend', { id });
  return channel.send({ ...address, key, body: bodyOf(id, size), onResend }).then(
    () => history.record('confirm', { id }),
    (error) => history.record('refuse', { id, cause: error.message }),
  );
}

/** Publishes in small bursts, without waiting for confirms, until `stopped` is aborted. go/main.go does the same. */
export function publish(history, link, settings, stopped) {
  const { lane, exchange = lane, isReplicated, hasLargeBodies, isSlow, keyLife = Infinity } = settings;
  const { machine, door } = link;
  const burstSize = () => (isSlow ? Number(isBeatOfEvery(2)) : randomInt(1, 3));
  const mostUnconfirmed = MOST_UNCONFIRMED[isSlow ? 'slow' : 'usual'];
  let count = 0;
  void link.keepChannel({ name: lane, isReplicated }, async (channel, session, ended) => {
    let unconfirmed = 0;
    for (; !ended.aborted && !stopped.aborted; await nextBeat()) {
      for (let burst = burstSize(); burst > 0 && unconfirmed < mostUnconfirmed; burst--) {
        const id = `${lane}/${machine}/${door}/${++count}`;
        const key = `${machine}-${door}-${Math.floor(count / keyLife) + randomInt(KEYS)}`;
        const isLarge = hasLargeBodies && randomInt(LARGE_BODY.oneIn) === 0;
        const size = isLarge ? randomInt(...LARGE_BODY.sizes) : undefined;
        const message = { lane, id, key, machine, door, session };
        unconfirmed++;
        void send(history, channel, message, { exchange, routingKey: `${lane}.${key}`, size }).then(
          () => unconfirmed--,
        );
      }
    }
  });
}

/** Declares and binds one queue after another, adds its name to `queues`, and publishes to it on `otherLink`. */
export function declare(history, link, otherLink, queues, stopped) {
  const { machine, door } = link;
  let other;
  void otherLink.keepChannel({ name: 'bound' }, async (channel, session, ended) => {
    other = { channel, session, ended };
  });
  void link.keepChannel({ name: 'declares' }, async (channel, session, ended) => {
    for (
      ;
      !ended.aborted && !stopped.aborted;
      await sleep(randomInt(...DECLARE_PAUSE_BEATS.map((beats) => beats * beatMs)))
    ) {
      const key = `declares/${machine}/${queues.length}`;
      queues.push(key);
      history.record('send', { lane: 'declares', id: key, key, machine, door: 'declare', session });
      await channel.declare(key, BOUND_EXCHANGE);
      history.record('confirm', { id: key });
      if (other === undefined || other.ended.aborted || stopped.aborted) continue;
      const message = {
        lane: 'bound',
        id: `to-${key}`,
        key,
        machine: otherLink.machine,
        door,
        session: other.session,
      };
      void send(history, other.channel, message, { exchange: BOUND_EXCHANGE, routingKey: key });
    }
  });
}
