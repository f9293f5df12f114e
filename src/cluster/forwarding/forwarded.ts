// The owner's side of forwarding. Each batch from another node is stored once, however often it is sent.
import type { RemoteJournal } from '../../broker/cluster/placement.ts';
import { type Stamp, StoredStamps } from '../../broker/publishing/stamps.ts';
import type { Inbox } from '../../broker/topology/inbox.ts';
import type { LogDirectory } from '../../broker/topology/log-directory.ts';
import type { VirtualHost } from '../../broker/virtual-host.ts';
import { MessageViews } from '../../message/formats.ts';
import type { Message } from '../../message/message.ts';
import { Destination, Receipt } from '../../storage/log/destination.ts';
import type { LogStore } from '../../storage/log/log-store.ts';
import { OWN_LOG } from '../../storage/log/log.ts';
import { messageSet, recordSize } from '../../storage/log/records.ts';
import type { Clock } from '../../support/clock.ts';
import type { JournalEpoch } from '../metadata/registry.ts';

/** What forwarding uses of a virtual host. */
export type ForwardingHost = Pick<VirtualHost, 'router' | 'held' | 'totals'>;

/** What the owner looks up to store a batch. */
export interface ForwardingContext {
  readonly logDirectory: LogDirectory<ForwardingHost>;
  readonly clock: Clock;
  readonly vhosts: ReadonlyMap<string, ForwardingHost>;
}

export type ForwardTarget = Parameters<RemoteJournal['handleFor']>[0];

export interface ForwardRequest extends JournalEpoch {
  readonly sender: string;
  /** Rises with each of the sender's batches. */
  readonly sequence: number;
  /** The sender has had the answers to all batches before this sequence number. */
  readonly oldestAwaited: number;
  /** The logs of each set that the batch's messages name. */
  readonly sets: readonly (readonly ForwardTarget[])[];
  /** The indexes of the messages that the sender keeps, and offers again, if they are refused. */
  readonly mustArrive: ReadonlySet<number> | undefined;
  /** The indexes of the `mustArrive` messages for which a queue must not drop another message. */
  readonly replayed?: ReadonlySet<number>;
  /** By index, for the messages that their publishers may send again through another node. */
  readonly stamps?: ReadonlyMap<number, Stamp> | undefined;
}

/** Ranges of a batch's messages, each with the logs that refused them. */
export type Refusals = [from: number, to: number, logs: readonly number[]][];

/** The sequence number of a sender's last batch, and the refusals that the sender may not have received. */
type SenderNote = [last: number, refused: [sequence: number, Refusals][]];

/** Appends a message, and returns any inboxes that had no room for it. */
type Appender = (message: Message, index: number) => readonly Inbox[] | void;

/** The messages are in their logs when this returns, and durable when the promise resolves. */
export async function storeForwarded(
  context: ForwardingContext,
  store: LogStore,
  forward: ForwardRequest,
  bytes: Buffer,
): Promise<Refusals> {
  const { sender, sequence, oldestAwaited } = forward;
  const senders = store.log(OWN_LOG);
  const [last, earlier] = JSON.parse(senders.note(sender) ?? '[0,[]]') as SenderNote;
  if (sequence <= last) {
    await store.synced();
    return new Map(earlier).get(sequence) ?? [];
  }
  const refusals: Refusals = [];
  const [views, receipt, now] = [new MessageViews(), new Receipt(), context.clock.now()];
  const appenders = appendersFor(context, store, forward, receipt);
  const stored = forward.stamps && new StoredStamps(store);
  for (let [at, index] = [0, 0]; at < bytes.length; index++) {
    const take = appenders[messageSet(bytes, at)];
    const message = views.read(bytes, at);
    at += recordSize(bytes, at);
    // A log is searched by time, which must not go back with another node's clock or with a retry.
    message.arrivedAt = now;
    const stamp = forward.stamps?.get(index);
    const full = stamp !== undefined && stored!.has(stamp) ? undefined : take(message, index);
    if (stamp !== undefined && !full) stored!.add(stamp);
    if (!full) continue;
    const [logs, latest] = [full.map(({ address }) => address.id), refusals.at(-1)];
    if (latest?.[1] === index && String(latest[2]) === String(logs)) latest[1]++;
    else refusals.push([index, index + 1, logs]);
  }
  const refused = earlier.filter(([each]) => each >= oldestAwaited);
  if (refusals.length > 0) refused.push([sequence, refusals]);
  senders.setNote(sender, JSON.stringify([sequence, refused] satisfies SenderNote));
  stored?.save();
  // A resend appends nothing, and its first copy may not be durable yet.
  if (stored !== undefined) receipt.add(store);
  await receipt.take();
  return refusals;
}

/**
 * An appender for each set of targets. The sender waited until this node knew of every target, so a missing target has
 * been deleted.
 */
function appendersFor(
  { logDirectory, vhosts }: ForwardingContext,
  store: LogStore,
  { journal, sets, mustArrive, replayed }: ForwardRequest,
  receipt: Receipt,
): Appender[] {
  // The inboxes that have refused a message that must arrive. A smaller message might still fit, and would overtake the
  // refused message.
  const shut = new Set<Inbox>();
  return sets.map((targets): Appender => {
    const found = targets.flatMap((id) => (typeof id === 'number' && logDirectory.at({ journal, id })) || []);
    const heldLogs = targets.flatMap(
      (target) =>
        (typeof target !== 'number' &&
          vhosts.get(target.vhost)?.held.handleFor({ ...target.label, variant: target.variant })) ||
        [],
    );
    // The target's deletion may not be durable yet. The commit of the sender's note waits for it.
    if (found.length + heldLogs.length < targets.length) {
      for (const id of targets) if (typeof id === 'number') store.mention(id);
      receipt.add(store);
    }
    if (found.length === 0) {
      const destination = new Destination(heldLogs);
      return (message) => destination.append(message, receipt);
    }
    const { router } = found[0].vhost;
    const plan = router.planFor(found.map(({ inbox }) => inbox));
    if (plan.guarded.length === 0 && replayed === undefined)
      return (message) => plan.destination.append(message, receipt);
    return (message, index) => {
      const isKept = mustArrive?.has(index) === true;
      const full = replayed?.has(index)
        ? plan.inboxes.filter((inbox) => shut.has(inbox) || !inbox.fitsWithoutLoss(message))
        : plan.guarded.filter((inbox) => (isKept && shut.has(inbox)) || !inbox.hasRoomFor(message));
      if (!isKept || full.length === 0)
        return router.deliver(plan, message, receipt) === 'refused' ? full : undefined;
      for (const inbox of full) shut.add(inbox);
      const accepting = plan.inboxes.filter((inbox) => !full.includes(inbox));
      router.planFor(accepting).destination.append(message, receipt);
      return full;
    };
  });
}
