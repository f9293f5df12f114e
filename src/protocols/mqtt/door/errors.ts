import { MalformedError, QueueLimitError, type Refusal, RefusedError } from '../../../support/errors.ts';
import { MqttError, Reason } from '../codec/packets.ts';

const REASONS: Partial<Record<Refusal, number>> = {
  'access-refused': Reason.notAuthorized,
  'no-entry': Reason.notAuthorized,
  'not-allowed': Reason.notAuthorized,
  locked: Reason.notAuthorized,
};

/** The reason code for an error. `unspecifiedError` is for the broker's own faults. */
export function reasonOf(error: unknown): number {
  if (error instanceof MqttError) return error.reason;
  if (error instanceof MalformedError) return Reason.malformedPacket;
  if (error instanceof QueueLimitError) return Reason.quotaExceeded;
  if (!(error instanceof RefusedError)) return Reason.unspecifiedError;
  return REASONS[error.refusal] ?? Reason.implementationError;
}

/** Whether a later try may succeed, which clients must be told in codes of their own. */
export const isPassing = (error: unknown): boolean =>
  error instanceof RefusedError && error.refusal === 'unavailable';
