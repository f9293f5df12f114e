// The coordinator's commands, and what sends and acks in a transaction share.
import type Long from 'long';
import type { Right } from '../../../broker/access/permissions.ts';
import type { Topic } from '../../../broker/topics/topic.ts';
import {
  describeEnd,
  isAbort,
  isCommit,
  type TransactionStatus,
} from '../../../broker/transactions/status.ts';
import { RefusedError } from '../../../support/errors.ts';
import type { CommandBody, NewBody } from '../codec/commands.ts';
import type { Client } from './client.ts';
import { PulsarError, ServerError, unsupported } from './errors.ts';

const DEFAULT_TIMEOUT_MS = 60_000;
/** Stands for an id that Keyway cannot have given. */
const NO_TRANSACTION = 0;

export interface WireTransaction {
  readonly leastBits?: Long | undefined;
  readonly mostBits?: Long | undefined;
}

export function transactionIdOf({ leastBits, mostBits }: WireTransaction): number {
  const id = leastBits?.toNumber() ?? NO_TRANSACTION;
  return Number.isSafeInteger(id) && id > 0 && (mostBits?.isZero() ?? true) ? id : NO_TRANSACTION;
}

export function checkCoordinator({ coordinator }: { readonly coordinator?: Long | undefined }): void {
  if (coordinator?.isZero() === false)
    throw new PulsarError(
      ServerError.notAllowed,
      `there is no coordinator ${coordinator.toString()}, only 0`,
    );
}

export async function beginTransaction(
  { broker, connection: { principal, protocol } }: Client,
  request: CommandBody<'newTransaction'>,
): Promise<NewBody<'newTransactionAnswer'>> {
  checkCoordinator(request);
  const id = await broker.transactions.begin({
    owner: principal.id,
    user: principal.name,
    protocol: protocol.name,
    timeoutMs: request.timeoutMs?.toNumber() || DEFAULT_TIMEOUT_MS,
    // Where there is only one journal, naming it now saves the transaction a sync.
    journals: broker.cluster.isShared ? [] : [broker.cluster.placement.homeJournal],
  });
  return { leastBits: id };
}

/** Clients name a topic before they first send to it or ack there. A topic that does not exist yet joins with that use. */
export async function enlistTopics(
  client: Client,
  request: WireTransaction,
  topics: readonly string[],
  right: Right,
): Promise<void> {
  const id = transactionIdOf(request);
  const journals = topics.flatMap((topic) => {
    const name = client.topicName(topic);
    if (!name.isPersistent) throw unsupported('transactions on a non-persistent topic');
    if (client.isYetToBeMade(name.vhost)) return [];
    return client.authorize(name, right).vhost.topics.streamOf(name)?.address.journal ?? [];
  });
  const status = await client.broker.transactions.enlist(id, client.connection.principal.id, journals);
  if (status?.state !== 'open') throw endedError(id, status);
}

/** A client that asks again, having lost the answer, gets the same answer. */
export async function endTransaction(client: Client, request: CommandBody<'endTransaction'>): Promise<void> {
  const id = transactionIdOf(request);
  const commits = request.aborts !== true;
  const status = await client.broker.transactions.end(id, client.connection.principal.id, commits);
  if (!(commits ? isCommit : isAbort)(status)) throw endedError(id, status);
}

/** Pulsar forgets a transaction that has timed out, so its clients expect an aborted transaction not to be found. */
export function endedError(id: number, status: TransactionStatus | undefined): PulsarError {
  const code = isCommit(status) ? ServerError.invalidTransactionStatus : ServerError.transactionNotFound;
  return new PulsarError(code, describeEnd(id, status));
}

/** Clients ask again only after this error. */
export function asCoordinatorsRefusal(error: unknown): unknown {
  return isPassing(error) ? new PulsarError(ServerError.coordinatorNotFound, error.message) : error;
}

export function isPassing(error: unknown): error is RefusedError {
  return error instanceof RefusedError && error.refusal === 'unavailable';
}

export function checkTakesTransactions({ queue }: Topic): void {
  if (!queue.isStored) throw unsupported('transactions on a non-persistent topic');
}
