// A loop that consumes, transforms and produces in AMQP transactions. It records nothing: what its outputs hold at the
// end is the evidence.
import { randomInt } from 'node:crypto';
import { nextBeat } from './beat.js';
import { bodyOf } from './bodies.js';

const PREFETCH = 100;
const ROLL_BACK_ONE_IN = 5;
/** amqplib has no methods for transactions, so these are sent by their ids. */
const TX = { select: 10, commit: 20, rollback: 30 };

export function processInTransactions(link, { lane, subscriptions }) {
  void link.keepChannel(
    { name: `${lane}/processor`, isTransactional: true },
    async (channel, _session, ended) => {
      const call = (id) => channel.rpc((90 << 16) + id, {}, (90 << 16) + id + 1);
      const received = [];
      const stage = (messages, transform) => {
        for (const message of messages) {
          for (const { queue } of subscriptions)
            channel.sendToQueue(queue, transform(message), { persistent: true });
          channel.ack(message);
        }
      };
      await call(TX.select);
      await channel.prefetch(PREFETCH);
      await channel.consume(lane, (message) => message && received.push(message));
      for (; !ended.aborted; await nextBeat()) {
        const messages = received.splice(0);
        if (messages.length === 0) continue;
        if (randomInt(ROLL_BACK_ONE_IN) === 0) {
          stage(messages, () => bodyOf('rolled-back'));
          await call(TX.rollback);
        }
        stage(messages, ({ content }) => content);
        await call(TX.commit);
      }
    },
  );
}
