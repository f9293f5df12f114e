import { describeError } from '../../support/errors.ts';
import type { Coordinator } from './coordinator.ts';
import type { Participant } from './participant.ts';
import { isCommit } from './status.ts';

const RETRY_MS = 1000;

/**
 * Asks the coordinator about the parts that journals were opened with. That tells whose the parts are, carries out
 * decisions at once, and ends any part whose record a salvage has lost, which would otherwise hold its acks for ever.
 */
export class RecoveredParts {
  readonly #claim: Coordinator['claim'];
  /** By journal. */
  readonly #unasked = new Map<string, Participant>();
  readonly #cancelTimers = new Set<() => void>();

  constructor(claim: Coordinator['claim']) {
    this.#claim = claim;
  }

  add(participant: Participant): void {
    this.#unasked.set(participant.journal, participant);
  }

  /** Call this when a journal's queues have been opened. */
  review(): void {
    for (const participant of this.#unasked.values()) {
      if (!participant.isServed()) continue;
      this.#unasked.delete(participant.journal);
      this.#askAfter(participant, 0);
    }
  }

  stop(): void {
    for (const cancel of this.#cancelTimers) cancel();
  }

  #askAfter(participant: Participant, delayMs: number): void {
    const { clock, logger } = participant.store.context;
    const cancel = clock.after(delayMs, () => {
      this.#cancelTimers.delete(cancel);
      this.#ask(participant).catch((error: unknown) => {
        if (!participant.isServed()) return;
        const fields = { journal: participant.journal, cause: describeError(error) };
        logger.warn(fields, "cannot learn the state of a journal's transactions yet");
        this.#askAfter(participant, RETRY_MS);
      });
    });
    this.#cancelTimers.add(cancel);
  }

  async #ask(participant: Participant): Promise<void> {
    const { journal, store } = participant;
    const parts = [...participant.parts].filter(({ operations }) => operations.size > 0);
    if (parts.length === 0 || !participant.isServed()) return;
    const outcomes = await this.#claim(
      journal,
      parts.map(({ id }) => id),
    );
    if (!participant.isServed()) return;
    const ends = parts.map(async (part, index) => {
      const outcome = outcomes[index];
      if (outcome?.state === 'open') return participant.charge(part, outcome.owner);
      if (outcome === undefined && part.ending === undefined)
        store.context.logger.warn({ journal, id: part.id }, 'aborting a transaction whose record is lost');
      return participant.end(part.id, isCommit(outcome));
    });
    await Promise.all(ends);
  }
}
