import { type Operation, type Fields, requestOperation } from '../../broker/events/actions.ts';
import type { Actor, Events, Outcome } from '../../broker/events/events.ts';
import { describeError } from '../../support/errors.ts';

/** A request for these may hold secrets, which an error about the request could quote. */
const MAY_HOLD_SECRETS = /^(user\.set|parameter\.set|definitions\.|restore\.|request)/;
const PASSWORD_IN_PATH = /(?<=\/hash_password)\/.*/s;

interface Parts {
  readonly events: Events;
  /** Resolves when the entries so far are as safe as they must be before an answer. */
  readonly settled: () => Promise<void>;
}

/** What one request to the API leaves in the audit trail. */
export class RequestAudit {
  readonly actor: Actor;
  /** What the request does if it succeeds. */
  operations: readonly Operation[];
  /** What else the outcome may be recorded as, for a request whose `operations` are none or are recorded by the broker. */
  attempt: Operation;
  /** Whether a failure is worth an entry. A refusal always is. */
  isChange: boolean;
  readonly #parts: Parts;
  #result: Fields = {};
  #hasEnded = false;

  constructor(parts: Parts, actor: Actor, method: string, path: string) {
    this.#parts = parts;
    this.actor = actor;
    this.attempt = requestOperation(`${method} ${path.replace(PASSWORD_IN_PATH, '')}`);
    this.isChange = method !== 'GET' && method !== 'HEAD';
    this.operations = this.isChange ? [this.attempt] : [];
  }

  /** Adds to the fields of the request's operations. */
  noteResult(result: object): void {
    if (this.operations.length > 0) this.#result = { ...this.#result, ...result };
  }

  /** For a job whose answer begins before the job ends. */
  async start(): Promise<void> {
    if (!this.#hasEnded) await this.#record(this.operations, 'started');
  }

  async end(status: number, error?: unknown): Promise<void> {
    this.#hasEnded = true;
    if (status < 400) return this.#record(this.operations, 'ok');
    const isRefusal = status === 401 || status === 403;
    if (!isRefusal && !this.isChange) return;
    const mayQuote = error !== undefined && (isRefusal || !MAY_HOLD_SECRETS.test(this.attempt.action));
    const reason = mayQuote ? describeError(error) : `status ${status}`;
    return this.#record([this.attempt], isRefusal ? 'refused' : 'failed', reason);
  }

  async #record(operations: readonly Operation[], outcome: Outcome, reason?: string): Promise<void> {
    for (const { action, fields } of operations)
      this.#parts.events.record(
        this.actor,
        { action, fields: { ...this.#result, ...fields } },
        outcome,
        reason,
      );
    if (reason === undefined && this.isChange) await this.#parts.settled();
  }
}
