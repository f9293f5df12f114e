import { createInbox, type NatsConnection } from '@nats-io/transport-node';
import { Deferred } from '../../support/async/deferred.ts';
import { asBuffer } from '../../support/bytes/bytes.ts';
import type { RecordPlace, RecordReader } from '../transport.ts';

const READ_BYTES = 4 << 20;
/** NATS drops a client that has 64 MiB waiting for it, and heartbeats queue behind these bytes. */
const MOST_BYTES_IN_FLIGHT = 16 << 20;
const SHORTEST_PATIENCE_MS = 50;
const LONGEST_PATIENCE_MS = 500;
/** How long each try waits, as a multiple of the first try's wait. */
const PATIENCE_FACTORS = [1, 1, 2, 4, 8];
const WHOLE_ANSWER_TIMEOUT_MS = 3000;

/**
 * Reads records from whichever replica NATS picks. A frozen or cut-off replica is still sent its share of the requests,
 * so an unanswered request is soon repeated, unless its answer is merely queued behind other answers.
 */
export class ReplicaReader implements RecordReader {
  readonly #connection: NatsConnection;
  readonly #recordBytes: number;
  readonly #waiting: { readonly bytes: number; readonly turn: Deferred }[] = [];
  #bytesInFlight = 0;
  /** A moving average of the time that a replica takes to begin its answer. */
  #usualDelayMs = 0;

  constructor(connection: NatsConnection, recordBytes: number) {
    this.#connection = connection;
    this.#recordBytes = recordBytes;
  }

  async read(stream: string, first: RecordPlace, count: number): Promise<Buffer[]> {
    const bytes = Math.min(READ_BYTES, count * this.#recordBytes);
    const turn = new Deferred();
    this.#waiting.push({ bytes, turn });
    this.#admit();
    await turn.promise;
    try {
      for (const factor of PATIENCE_FACTORS) {
        const patienceMs = factor * Math.max(SHORTEST_PATIENCE_MS, 3 * this.#usualDelayMs);
        const records = await this.#ask(stream, first, count, Math.min(patienceMs, LONGEST_PATIENCE_MS));
        if (records !== undefined) return records;
      }
      return [];
    } finally {
      this.#bytesInFlight -= bytes;
      this.#admit();
    }
  }

  #admit(): void {
    while (this.#bytesInFlight + (this.#waiting.at(0)?.bytes ?? Infinity) <= MOST_BYTES_IN_FLIGHT) {
      const { bytes, turn } = this.#waiting.shift()!;
      this.#bytesInFlight += bytes;
      turn.resolve();
    }
  }

  /** Gives `undefined` if the replica is silent. */
  async #ask(
    stream: string,
    first: RecordPlace,
    count: number,
    patienceMs: number,
  ): Promise<Buffer[] | undefined> {
    const connection = this.#connection;
    const isBySubject = typeof first === 'string';
    const request = JSON.stringify(
      isBySubject ? { last_by_subj: first } : { seq: first, batch: count, max_bytes: READ_BYTES },
    );
    const askedAt = performance.now();
    let records: Buffer[] | undefined;
    const timers: NodeJS.Timeout[] = [];
    try {
      // Each request has its own subscription, so that the servers drop an abandoned answer instead of sending it.
      const answers = connection.subscribe(createInbox());
      const giveUp = (): void => answers.unsubscribe();
      // A pong queues behind all that the server has for this client, so silence after the pong is the replica's fault.
      const checkSilence = async (): Promise<void> => {
        if (records === undefined) await connection.flush().catch(() => {});
        if (records === undefined) setImmediate(() => records ?? giveUp());
      };
      timers.push(
        setTimeout(() => void checkSilence(), patienceMs),
        setTimeout(giveUp, WHOLE_ANSWER_TIMEOUT_MS),
      );
      connection.publish(`$JS.API.DIRECT.GET.${stream}`, request, { reply: answers.getSubject() });
      for await (const { headers, data } of answers) {
        if (records === undefined)
          this.#usualDelayMs += (performance.now() - askedAt - this.#usualDelayMs) / 8;
        records ??= [];
        // A denial, or the end of a batch, has no sequence number.
        const sequence = Number(headers?.get('Nats-Sequence') ?? 0);
        const isNext = isBySubject ? sequence > 0 : sequence === first + records.length;
        if (!isNext || records.push(asBuffer(data)) === count) break;
      }
      giveUp();
      return records;
    } catch {
      return records ?? [];
    } finally {
      timers.forEach(clearTimeout);
    }
  }
}
