// What is known of a transaction, as plain data that can pass between nodes.
import { preconditionFailed, type RefusedError } from '../../support/errors.ts';

/** A transaction is `committing` or `aborting` from its decision until every journal has carried that out. */
export type TransactionState = 'open' | 'committing' | 'committed' | 'aborting' | 'aborted';

export interface TransactionStatus {
  readonly state: TransactionState;
  /** Why the broker aborted the transaction. Absent if its client did. */
  readonly reason?: string | undefined;
}

export interface TransactionRequest {
  /** The principal's id, and its name for people to read. */
  readonly owner: string;
  readonly user: string;
  readonly protocol: string;
  readonly timeoutMs: number;
  /** The journals that may have a part of the transaction. */
  readonly journals: readonly string[];
}

/** A transaction that has not ended, as its coordinator stores it. */
export interface TransactionRecord extends TransactionRequest, TransactionStatus {
  readonly id: number;
  readonly openedAt: number;
}

interface QueueName {
  readonly vhost: string;
  readonly queue: string;
}

export interface TransactionContents {
  readonly sends: (QueueName & { readonly messages: number })[];
  /** The subscription of a classic or quorum queue has the empty name. */
  readonly acks: (QueueName & { readonly subscription: string; readonly messages: number })[];
}

export const isCommit = (status: TransactionStatus | undefined): boolean =>
  status?.state === 'committing' || status?.state === 'committed';

export const isAbort = (status: TransactionStatus | undefined): boolean =>
  status?.state === 'aborting' || status?.state === 'aborted';

/** The refusal of a commit that has done nothing. */
export function rolledBack(reason: string): RefusedError {
  return preconditionFailed(`the transaction was rolled back: ${reason}`);
}

/** Says why a transaction can take nothing more. */
export function describeEnd(id: number, status: TransactionStatus | undefined): string {
  if (status === undefined)
    return `the user has no transaction ${id}, or it ended too long ago for its outcome to be known`;
  if (isCommit(status)) return `transaction ${id} has been committed`;
  return `transaction ${id} has been aborted${status.reason === undefined ? '' : `: ${status.reason}`}`;
}
