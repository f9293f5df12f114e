import { preconditionFailed } from '../../support/errors.ts';

/** What one connection may have sent that the broker cannot store yet, on top of one message of the largest size. */
export const MOST_UNCOMMITTED_BYTES = 256 << 20;

/** A connection's count of such bytes. */
export interface HeldInput {
  readonly maxMessageSize: number;
  uncommittedBytes: number;
}

export function holdBytes(held: HeldInput, bytes: number): void {
  if (held.uncommittedBytes + bytes > MOST_UNCOMMITTED_BYTES + held.maxMessageSize)
    throw preconditionFailed(
      `open transactions and unfinished messages on one connection exceed ${MOST_UNCOMMITTED_BYTES} bytes`,
    );
  held.uncommittedBytes += bytes;
}
