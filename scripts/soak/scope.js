import { randomUUID } from 'node:crypto';
import { setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';

const STALL_MS = 120_000;

/** One life of a client. When it ends, the sockets that the client has not closed are dropped with no goodbye. */
export class Scope {
  /** A name that no other scope has. */
  name = `visit-${randomUUID()}`;
  #ending = new AbortController();
  signal = this.#ending.signal;
  #traffic;
  #watchdog = setTimeout(() => this.fail(new Error(`no progress for ${STALL_MS / 1000} s`)), STALL_MS);

  /** `round` counts the client's earlier lives. */
  constructor(traffic, round) {
    setMaxListeners(0, this.signal);
    this.#traffic = traffic;
    this.round = round;
    this.ledger = traffic.ledger;
    this.urls = traffic.anyMachine().urls;
    this.vanishes = Math.random() < 0.5;
  }

  /** Rejects with the first failure of the client or of its connections. */
  run(client) {
    return new Promise((resolve, reject) => {
      this.defer(() => reject(this.signal.reason));
      client(this).then(resolve, this.fail);
    }).finally(() => this.close());
  }

  fail = (error) => this.#ending.abort(error);

  defer(cleanUp) {
    if (this.signal.aborted) cleanUp();
    else this.signal.addEventListener('abort', cleanUp);
  }

  /** Each of the choices in turn, from one life to the next. */
  pick(choices) {
    return choices[this.round % choices.length];
  }

  /** Does a step again and again, until the soak stops publishing. */
  async repeat(restMs, step) {
    for (let count = 0; !this.#traffic.isFinishing; count++) {
      await step(count);
      this.#watchdog.refresh();
      await sleep(this.#traffic.paced(restMs), undefined, { signal: this.signal });
    }
  }

  /** For a reader, whose progress the ledger judges. */
  stay() {
    clearTimeout(this.#watchdog);
    return new Promise(() => {});
  }

  close() {
    clearTimeout(this.#watchdog);
    this.fail();
  }
}
