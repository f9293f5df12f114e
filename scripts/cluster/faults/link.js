// A door is a function of a link's `{ machine, machines, vhost, closed, drop }`, and returns `open(options, events)`.
// `open` resolves with a channel. The door calls `events.drop(cause)` for each loss and `events.end()` when the channel
// is over. A channel has these methods, as far as its protocol allows:
//
// send({ exchange, routingKey, key, body, onResend })    resolves at the confirm, and rejects at a refusal
// consume(subscription, { prefetch, arguments }, receive)    a delivery is { body, offset, redelivered, ack, reject }
// transact({ acks, sends, commits })    acks deliveries, sends `{ queue, body }`s, and commits or rolls back
import { once, setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { RETRY_MS } from './beat.js';
import { amqp } from './doors/amqp.js';
import { amqp10 } from './doors/amqp10.js';
import { mqtt } from './doors/mqtt.js';
import { stomp } from './doors/stomp.js';

/** The clients of the other doors are in go/. */
export const DOORS = { amqp, amqp10, mqtt, stomp };

let sessions = 0;

/** The clients of one door on one node, which connect again whenever they are lost. Every loss goes into the history. */
export class Link {
  #history;
  #open;
  #closed = new AbortController();

  constructor(history, door, { machine, machines, vhost }) {
    this.machine = machine.name;
    this.door = door;
    this.#history = history;
    const closed = this.#closed.signal;
    setMaxListeners(Infinity, closed);
    this.#open = DOORS[door]({ machine, machines, vhost, closed, drop: (cause) => this.#drop(cause) });
  }

  /**
   * Keeps a channel open, and calls `use` with each new channel, its name, and a signal of its end. A node may close a
   * channel that is not `isReplicated` whenever its queue's home is down, and a channel that `isTransactional` by rolling back a commit.
   */
  async keepChannel(options, use) {
    const { name, isReplicated = true } = options;
    for (; !this.#closed.signal.aborted; await sleep(RETRY_MS)) {
      const ended = new AbortController();
      const closed = once(ended.signal, 'abort');
      const channel = await this.#open(options, {
        drop: (cause) => isReplicated && this.#drop(`channel of ${name}: ${cause}`),
        end: () => ended.abort(),
      }).catch(() => {});
      if (channel === undefined) continue;
      // A call fails only because the channel or the connection is going, and that is recorded already.
      use(channel, `${this.machine}#${++sessions}`, ended.signal).catch(() => {});
      await closed;
    }
  }

  close() {
    this.#closed.abort();
  }

  #drop(cause) {
    if (this.#closed.signal.aborted) return;
    this.#history.record('drop', { machine: this.machine, cause: `${this.door} ${cause}` });
  }
}
