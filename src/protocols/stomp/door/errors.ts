import { describeError, MalformedError, type Refusal, RefusedError } from '../../../support/errors.ts';

/** RabbitMQ's words, which some applications match on. */
const SUMMARY_FOR_REFUSAL: Partial<Record<Refusal, string>> = {
  'access-refused': 'access_refused',
  'in-use': 'access_refused',
  'no-entry': 'not_allowed',
  'not-allowed': 'not_allowed',
  'not-found': 'not_found',
  'not-implemented': 'not_implemented',
  'invalid-name': 'Invalid destination',
  locked: 'resource_locked',
  unavailable: 'unavailable',
};

interface StompErrorOptions extends ErrorOptions {
  readonly headers?: Readonly<Record<string, string>>;
  /** If so, the client's unacked messages go back without counting as failed. */
  readonly isBrokersFault?: boolean;
}

/** An ERROR frame, after which the connection closes. The summary is its header `message`, and the detail its body. */
export class StompError extends Error {
  readonly summary: string;
  readonly headers: Readonly<Record<string, string>>;
  readonly isBrokersFault: boolean;

  constructor(summary: string, detail: string, options: StompErrorOptions = {}) {
    super(detail, options);
    this.summary = summary;
    this.headers = options.headers ?? {};
    this.isBrokersFault = options.isBrokersFault ?? false;
  }

  static from(error: unknown): StompError {
    if (error instanceof StompError) return error;
    if (error instanceof MalformedError) return new StompError('Malformed frame', error.message);
    if (!(error instanceof RefusedError))
      return new StompError('internal_error', describeError(error), { cause: error, isBrokersFault: true });
    const summary = SUMMARY_FOR_REFUSAL[error.refusal] ?? 'precondition_failed';
    return new StompError(summary, error.message, { isBrokersFault: error.refusal === 'unavailable' });
  }
}
