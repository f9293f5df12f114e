// The owner's side of forwarding: it stores each batch of another node once, however often that is sent.
import type { Broker } from '../broker/broker.ts';
import type { FarJournal } from '../broker/cluster.ts';
import type { Inbox } from '../broker/inbox.ts';
import { Message } from '../message/message.ts';
import { Destination, Receipt } from '../storage/destination.ts';
import type { LogStore } from '../storage/log-store.ts';
import { messageSet } from '../storage/records.ts';
import { pointAtMessage } from './message-bytes.ts';
import type { Claim } from './tenures.ts';

/** A log of no messages in each journal, whose notes say how far each sender's batches have been stored. */
export const LEDGER_LOG = 0;

export type Target = Parameters<FarJournal['outletFor']>[0];

export interface Forward extends Claim {
  readonly sender: string;
  /** It rises with each of the sender's batches. */
  readonly sequence: number;
  /** The logs of each set that the batch's messages name. */
  readonly sets: readonly (readonly Target[])[];
}

/** The logs that turned messages away, by each message's place in the batch. For a repeat that may be unknown. */
export type Refusals = Map<number, readonly number[]> | 'unknown';

/** Takes a message, and returns the inboxes that had no room for it, if there were any. */
type Take = (message: Message, receipt: Receipt) => readonly Inbox[] | void;

/** The messages are in their logs when this returns, and durable when it resolves. */
export async function storeForwarded(
  broker: Broker,
  store: LogStore,
  { journal, sender, sequence, sets }: Forward,
  bytes: Buffer,
): Promise<Refusals> {
  const ledger = store.log(LEDGER_LOG);
  const [lastStored, lastRefused] = JSON.parse(ledger.note(sender) ?? '[0,0]') as number[];
  const refusals = new Map<number, number[]>();
  if (sequence <= lastStored) {
    await store.synced();
    return sequence <= lastRefused ? 'unknown' : refusals;
  }
  const takes = sets.map((targets) => takeFor(broker, journal, targets));
  const [message, receipt, now] = [new Message(), new Receipt(), broker.clock.now()];
  for (let [at, index] = [0, 0]; at < bytes.length; index++) {
    const take = takes[messageSet(bytes, at)];
    at = pointAtMessage(message, bytes, at);
    // A log is searched by time, which must not go back with another node's clock or with a retry.
    message.arrivedAt = now;
    const full = take(message, receipt);
    if (full)
      refusals.set(
        index,
        full.map(({ address }) => address.id),
      );
  }
  ledger.setNote(sender, JSON.stringify([sequence, refusals.size > 0 ? sequence : lastRefused]));
  await receipt.take();
  return refusals;
}

/** The sender has seen to it that this node knows of each target, so one that is missing has been deleted. */
function takeFor({ residents, vhosts }: Broker, journal: string, targets: readonly Target[]): Take {
  const found = targets.flatMap((id) => (typeof id === 'number' && residents.at({ journal, id })) || []);
  if (found.length === 0) {
    const bins = targets.flatMap(
      (bin) => (typeof bin !== 'number' && vhosts.get(bin.vhost)?.held.outletFor(bin.label)) || [],
    );
    const destination = new Destination(bins);
    return (message, receipt) => destination.append(message, receipt);
  }
  const { router } = found[0].vhost;
  const plan = router.planFor(found.map(({ inbox }) => inbox));
  if (plan.guarded.length === 0) return (message, receipt) => plan.destination.append(message, receipt);
  return (message, receipt) => {
    const full = plan.guarded.filter((inbox) => !inbox.hasRoomFor(message));
    return router.deliver(plan, message, receipt) === 'refused' ? full : undefined;
  };
}
