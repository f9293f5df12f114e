import { setTimeout as sleep } from 'node:timers/promises';
import { AmqpClient } from '../protocols/amqp091/client/client.ts';
import { Amqp10Client } from '../protocols/amqp10/client/client.ts';
import type { AmqpUri } from '../support/amqp-uri.ts';
import { Backoff } from '../support/async/backoff.ts';
import { describeError } from '../support/errors.ts';
import type { LinkDialer, LinkConnection } from './dialer.ts';
import type { LinkSpec } from './link-spec.ts';

const FIRST_DELAY_MS = 100;
/** A connection that has lasted this long was a success, and the waits start again from the shortest. */
const STEADY_MS = 10_000;

type Side = 'source' | 'destination';
type EndClient = AmqpClient | Amqp10Client;
export type EndConnection = LinkConnection<EndClient>;

/** Keeps one end of a link connected. */
export class Connector {
  /** The URI in use, or the last that was tried. */
  uri: AmqpUri;
  /** Set from when the end is ready until its connection ends. */
  connection: EndConnection | undefined;
  /** Why the last connection ended, until the end is ready again. */
  fault: string | undefined;
  readonly #dialer: LinkDialer;
  readonly #spec: LinkSpec;
  readonly #side: Side;

  constructor(dialer: LinkDialer, spec: LinkSpec, side: Side) {
    this.#dialer = dialer;
    this.#spec = spec;
    this.#side = side;
    this.uri = spec[side].uris[0];
  }

  /** Connects and calls `prepare`, again after each failure, until `stop` is aborted. */
  async stayConnected(
    stop: AbortSignal,
    prepare: (connection: EndConnection) => Promise<void>,
    onChange: () => void,
  ): Promise<void> {
    const { reconnectSeconds } = this.#spec;
    const { uris, address } = this.#spec[this.#side];
    const { open } = address === undefined ? AmqpClient : Amqp10Client;
    const backoff = new Backoff(FIRST_DELAY_MS, reconnectSeconds * 1000);
    for (let tries = 0, failures = 0; !stop.aborted; tries++) {
      const startedAt = performance.now();
      this.uri = uris[tries % uris.length];
      const cause = await this.#dialer.connect<EndClient>(
        this.#spec,
        this.uri,
        open,
        stop,
        async (connection) => {
          await prepare(connection);
          connection.signal.throwIfAborted();
          this.connection = connection;
          this.fault = undefined;
          onChange();
        },
      );
      const wasReady = this.connection !== undefined;
      this.connection = undefined;
      if (stop.aborted) return;
      this.fault = `${this.#side}: ${describeError(cause)}`;
      onChange();
      if (reconnectSeconds === 0) return;
      if (performance.now() - startedAt > STEADY_MS && wasReady) {
        failures = 0;
        backoff.reset();
      }
      // Every URI has a turn before the wait grows. Jitter keeps many links from reconnecting at once.
      const delayMs = ++failures % uris.length === 0 ? backoff.next() : backoff.delayMs;
      await sleep(delayMs * (1 - Math.random() / 4), undefined, { signal: stop }).catch(() => {});
    }
  }
}
