import { MalformedError, type Refusal, RefusedError } from '../../../support/errors.ts';
import { Code } from '../codec/frames.ts';

/** An error that only this protocol has a code for. */
export class StreamError extends Error {
  readonly code: number;

  constructor(code: number, message: string) {
    super(message);
    this.code = code;
  }
}

const CODES: Partial<Record<Refusal, number>> = {
  'access-refused': Code.accessRefused,
  'no-entry': Code.accessRefused,
  'not-found': Code.streamDoesNotExist,
  'in-use': Code.streamAlreadyExists,
  unavailable: Code.streamNotAvailable,
};

export function codeOf(error: unknown): number {
  if (error instanceof StreamError) return error.code;
  if (error instanceof RefusedError) return CODES[error.refusal] ?? Code.preconditionFailed;
  return error instanceof MalformedError ? Code.unknownFrame : Code.internalError;
}

/** Whether the error ends only its request, and not the connection. */
export function isRefusal(error: unknown): error is RefusedError | StreamError {
  return error instanceof RefusedError || error instanceof StreamError;
}
