import { describeError } from '../../support/errors.ts';
import type { LeaseAnswer, LeaseRecord, LeaseRequest, LeaseState } from '../membership/actions.ts';
import { isRefusal, type StreamApi } from '../transport.ts';
import { ANSWER_TIMEOUT_MS, subjectOf } from './jetstream.ts';

/** The lease stream is named and watched like a journal with this name. */
export const LEASES = 'leases';

/**
 * The JetStream stream that keeps one record for each run of a node. Every write is conditional on the run's previous
 * record, so a renewal and a revocation cannot both be stored.
 */
export class LeaseRecords {
  readonly #streams: StreamApi;
  readonly #stream: string;

  constructor(streams: StreamApi, stream: string) {
    this.#streams = streams;
    this.#stream = stream;
  }

  /** Makes one attempt. */
  async ask(request: LeaseRequest): Promise<LeaseAnswer> {
    const { run } = request;
    try {
      if (request.kind === 'read-lease') return { kind: 'read', run, record: await this.#read(run) };
      const options = { expect: { lastSubjectSequence: request.after }, timeoutMs: ANSWER_TIMEOUT_MS };
      const sequence = await this.#streams.append(this.#subjectOf(run), Buffer.from(request.state), options);
      return { kind: 'written', run, sequence };
    } catch (error) {
      return { kind: 'failed', run, cause: describeError(error) };
    }
  }

  /**
   * For a run that has left the topology, or never came into it. The run still cannot renew, since the record that it expects is gone. Every
   * node tries this once, and a record that stays does no harm.
   */
  delete(run: string): void {
    this.#streams.purge(this.#stream, { filter: this.#subjectOf(run) }).catch(() => {});
  }

  /** The answer may be out of date, which a conditional write then shows. The first reader makes the stream. */
  async #read(run: string): Promise<LeaseRecord | undefined> {
    const [streams, subject] = [this.#streams, this.#subjectOf(run)];
    const found = await streams.askLeader(this.#stream, subject).catch(async (error: unknown) => {
      if (!isRefusal(error, 'no-stream')) throw error;
      await streams.add(this.#stream, this.#subjectOf('*'), true);
      // A server can deny a stream that exists, so the denial does not show that the run has no record.
      return streams.askLeader(this.#stream, subject);
    });
    return found && { sequence: found.sequence, state: found.bytes.toString() as LeaseState };
  }

  #subjectOf(run: string): string {
    return `${subjectOf(this.#stream)}.${run}`;
  }
}
