import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import amqp from 'amqplib';

const RETRY_MS = 200;
const PRECONDITION_FAILED = 406;

let sessions = 0;

/** An AMQP connection to one node, which is made again whenever it is lost. Every loss goes into the history. */
export class Link {
  #history;
  #connection;
  #isClosed = false;

  constructor(history, machine, url) {
    this.machine = machine;
    this.#history = history;
    void this.#keepConnected(url);
  }

  /**
   * Keeps a channel open, and calls `use` with each new channel, its name, and a signal of its end. A node may close a
   * channel that is not `isReplicated` whenever its queue's home is down, and a channel that `isTransactional` by rolling back a commit.
   */
  async keepChannel({ name, isReplicated = true, isTransactional = false }, use) {
    for (; !this.#isClosed; await sleep(RETRY_MS)) {
      const connection = this.#connection;
      const opening = isTransactional ? connection?.createChannel() : connection?.createConfirmChannel();
      const channel = await opening?.catch(() => {});
      if (channel === undefined) continue;
      const ended = new AbortController();
      const drop = (cause) => isReplicated && this.#drop(`channel of ${name}: ${cause}`);
      channel.on('close', () => ended.abort());
      channel.on(
        'error',
        (error) => (isTransactional && error.code === PRECONDITION_FAILED) || drop(error.message),
      );
      channel.on('cancel', () => {
        drop('the consumer was cancelled');
        channel.close().catch(() => {});
      });
      const closed = once(ended.signal, 'abort');
      // A call fails only because the channel or the connection is going, and that is recorded already.
      await use(channel, `${this.machine}#${++sessions}`, ended.signal).catch(() => {});
      await closed;
    }
  }

  close() {
    this.#isClosed = true;
    this.#connection?.close().catch(() => {});
  }

  async #keepConnected(url) {
    for (; !this.#isClosed; await sleep(RETRY_MS)) {
      const connection = await amqp.connect(url, { noDelay: true }).catch(() => {});
      if (connection === undefined) continue;
      this.#connection = connection.on('error', () => {});
      const error = await new Promise((resolve) => connection.on('close', resolve));
      this.#connection = undefined;
      this.#drop(`connection: ${error?.message}`);
    }
  }

  #drop(cause) {
    if (!this.#isClosed) this.#history.record('drop', { machine: this.machine, cause });
  }
}
