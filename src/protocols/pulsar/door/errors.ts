import { describeError, type Refusal, RefusedError } from '../../../support/errors.ts';

export const ServerError = {
  unknown: 0,
  metadata: 1,
  authentication: 3,
  authorization: 4,
  consumerBusy: 5,
  notReady: 6,
  quotaHold: 7,
  quotaException: 8,
  checksum: 9,
  topicNotFound: 11,
  subscriptionNotFound: 12,
  consumerNotFound: 13,
  topicTerminated: 15,
  producerBusy: 16,
  invalidTopicName: 17,
  incompatibleSchema: 18,
  consumerAssign: 19,
  coordinatorNotFound: 20,
  invalidTransactionStatus: 21,
  notAllowed: 22,
  transactionConflict: 23,
  transactionNotFound: 24,
  producerFenced: 25,
} as const;

/** Clients retry on some codes and give up on the others, so a permanent refusal with no code of its own is `notAllowed`. */
const CODES: Partial<Record<Refusal, number>> = {
  'access-refused': ServerError.authorization,
  'no-entry': ServerError.authorization,
  'not-found': ServerError.topicNotFound,
  'in-use': ServerError.consumerBusy,
  unassignable: ServerError.consumerAssign,
  'invalid-name': ServerError.invalidTopicName,
  'incompatible-schema': ServerError.incompatibleSchema,
  fenced: ServerError.producerFenced,
  unavailable: ServerError.notReady,
};

export interface ErrorFields {
  readonly error: number;
  readonly message: string;
}

/** A refusal in Pulsar's own terms. */
export class PulsarError extends Error {
  readonly code: number;

  constructor(code: number, message: string) {
    super(message);
    this.code = code;
  }
}

export function errorFieldsOf(cause: unknown): ErrorFields {
  const message = describeError(cause);
  if (cause instanceof PulsarError) return { error: cause.code, message };
  if (!(cause instanceof RefusedError)) return { error: ServerError.unknown, message };
  const error = CODES[cause.refusal] ?? ServerError.notAllowed;
  return {
    error,
    message: error === ServerError.authorization ? `Client is not authorized: ${message}` : message,
  };
}

export function unsupported(what: string): PulsarError {
  return new PulsarError(ServerError.notAllowed, `Keyway does not support ${what}`);
}
