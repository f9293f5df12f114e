// A loop that consumes, transforms and produces in transactions. It records nothing: what its outputs hold at the end
// is the evidence.
import { randomInt } from 'node:crypto';
import { nextBeat } from './beat.js';
import { bodyOf } from './bodies.js';

const PREFETCH = 100;
const ROLL_BACK_ONE_IN = 5;

export function processInTransactions(link, { lane, subscriptions }) {
  void link.keepChannel(
    { name: `${lane}/processor`, isTransactional: true },
    async (channel, _session, ended) => {
      const received = [];
      await channel.consume({ queue: lane }, { prefetch: PREFETCH }, (delivery) => received.push(delivery));
      for (; !ended.aborted; await nextBeat()) {
        const acks = received.splice(0);
        if (acks.length === 0) continue;
        const sendsOf = (bodies) =>
          bodies.flatMap((body) => subscriptions.map(({ queue }) => ({ queue, body })));
        if (randomInt(ROLL_BACK_ONE_IN) === 0)
          await channel.transact({
            acks,
            sends: sendsOf(acks.map(() => bodyOf('rolled-back'))),
            commits: false,
          });
        await channel.transact({ acks, sends: sendsOf(acks.map(({ body }) => body)), commits: true });
      }
    },
  );
}
