import type { FieldTable } from '../../message/field-table.ts';
import { LogStore } from '../../storage/log/log-store.ts';
import type { QueueDefinition, QueueType } from '../arguments/queue-arguments.ts';
import { textOf } from '../arguments/settings.ts';
import type { Placement, PlacementRequest } from '../cluster/placement.ts';
import { durabilityOf } from '../topology/stored-topology.ts';
import type { Owner, Queue, QueueParts } from './queue.ts';
import { StreamQueue } from './stream-queue.ts';
import { WorkQueue } from './work-queue.ts';

/** A queue that has been checked, and is about to be made. */
export interface NewQueue {
  readonly definition: QueueDefinition;
  readonly type: QueueType;
  readonly owner?: Owner;
  /** Whether the log is wanted on this node. By default the queue's settings decide. */
  readonly staysHere?: boolean;
}

/** Makes the object for a queue, whose class depends on the queue's type and on which node has its log. */
export function openQueue(placement: Placement, parts: Omit<QueueParts, 'handle'>): Queue {
  const { definition, type, address } = parts;
  const journal = placement.journal(address.journal);
  if (!(journal instanceof LogStore)) return journal.queueFor(parts);
  const local = { handle: journal.resumeLog(address.id, durabilityOf(definition, type)), ...parts };
  return type === 'stream' ? new StreamQueue(local) : new WorkQueue(local);
}

/** As in RabbitMQ, a queue that is not replicated stays on the node that declares it, unless its settings say otherwise. */
export function placementFor(
  { definition, type, staysHere }: NewQueue,
  settings: FieldTable,
): PlacementRequest {
  const { name, exclusive } = definition;
  const isReplicated = durabilityOf(definition, type) === 'all';
  const locator = textOf(settings, 'x-queue-leader-locator') ?? (isReplicated ? 'balanced' : 'client-local');
  const kind = !isReplicated ? 'unreplicated' : type === 'stream' ? 'stream' : 'queue';
  return { name, kind, staysHere: staysHere ?? (exclusive || locator === 'client-local') };
}
