import type { StreamApi } from '../transport.ts';
import type { Waiters } from '../waiters.ts';

/** A stream is looked at once it has had this many appends since the last look, but no more often than this. */
const LOOK_EVERY = { appends: 16, ms: 5000 };
/** The successor campaigns after 10 ms. An append that reached the old leader meanwhile would wait for its timeout. */
export const TRANSFER_MS = 15;

/** Runs a task between two of a journal's writes. */
export type BetweenWrites = (task: () => Promise<void>) => Promise<void>;

/**
 * Has the NATS server that this node uses lead a busy journal's stream, which saves each append a round trip between
 * machines. Only speed depends on who leads, so a failure is left for the next look.
 */
export class LeaderLocator {
  readonly #streams: StreamApi;
  readonly #waiters: Waiters;
  readonly #stream: string;
  readonly #betweenWrites: BetweenWrites;
  #appends = 0;
  #restUntil = 0;

  constructor(streams: StreamApi, waiters: Waiters, stream: string, betweenWrites: BetweenWrites) {
    this.#streams = streams;
    this.#waiters = waiters;
    this.#stream = stream;
    this.#betweenWrites = betweenWrites;
  }

  noteAppend(): void {
    if (++this.#appends < LOOK_EVERY.appends) return;
    const now = this.#waiters.clock.now();
    if (now < this.#restUntil) return;
    [this.#appends, this.#restUntil] = [0, now + LOOK_EVERY.ms];
    this.#look().catch(() => {});
  }

  async #look(): Promise<void> {
    const { nearFollower } = await this.#streams.info(this.#stream);
    if (nearFollower === undefined) return;
    await this.#betweenWrites(async () => {
      await this.#streams.stepDown(this.#stream, nearFollower);
      await this.#waiters.pause(TRANSFER_MS);
    });
  }
}
