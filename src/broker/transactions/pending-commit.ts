import { writeRecord } from '../../message/formats.ts';
import type { Message } from '../../message/message.ts';
import { ByteWriter } from '../../support/bytes/byte-writer.ts';
import { pushTo } from '../../support/collections/push-to.ts';
import type { HeldTarget, LogAddress } from '../cluster/journals.ts';
import type { HeldLabel } from '../held/held-log.ts';
import { DeliveringReceipt } from '../publishing/delivering-receipt.ts';
import type { Plan, Router, RoutingOutcome } from '../publishing/router.ts';
import type { PartRequest } from './participant.ts';

type Targets = Map<string, (number | HeldTarget)[]>;

interface Routed {
  readonly message: Message;
  /** By journal. */
  readonly targets: Targets;
  /** Stores the message as a publish outside any transaction would. */
  readonly store: () => void;
}

/**
 * The receipt of a commit whose messages are routed and not yet stored, so that the journals which they reach are known
 * first. The messages must own their bytes.
 */
export class PendingCommit extends DeliveringReceipt {
  readonly #vhost: string;
  readonly #heldJournal: string;
  readonly #routed: Routed[] = [];
  readonly #targetsByPlan = new Map<Plan, Targets>();
  /** By a log's id and a cursor's name. */
  readonly #acks = new Map<string, PartRequest['acks'][number] & { readonly journal: string }>();

  constructor(vhost: string, heldJournal: string) {
    super(true);
    this.#vhost = vhost;
    this.#heldJournal = heldJournal;
  }

  get journals(): Set<string> {
    const ofSends = [...new Set(this.#routed.map(({ targets }) => targets))].flatMap((each) => [
      ...each.keys(),
    ]);
    return new Set([...ofSends, ...Array.from(this.#acks.values(), ({ journal }) => journal)]);
  }

  get sendCount(): number {
    return this.#routed.length;
  }

  /** How many cursors have acks. */
  get cursorCount(): number {
    return this.#acks.size;
  }

  get hasSendsAndAcks(): boolean {
    return this.sendCount > 0 && this.cursorCount > 0;
  }

  deliver(router: Router, plan: Plan, message: Message): RoutingOutcome {
    if (plan.inboxes.length === 0) return 'unroutable';
    const store = (): void => {
      if (router.deliver(plan, message, this) === 'refused') this.refuse();
    };
    this.#routed.push({ message, targets: this.#targetsOf(plan), store });
    return 'routed';
  }

  override setAside(
    router: Router,
    exchange: string,
    plan: Plan,
    message: Message,
    evenIfTransient: boolean,
  ): void {
    const label = router.labelIfHeld(exchange, plan, message, evenIfTransient);
    const targets = label ? new Map([[this.#heldJournal, [this.#heldTarget(label)]]]) : this.#targetsOf(plan);
    const store = (): void => super.setAside(router, exchange, plan, message, evenIfTransient);
    if (targets.size === 0) store();
    else this.#routed.push({ message, targets, store });
  }

  addAck({ journal, id: logId }: LogAddress, cursor: string, offset: number): void {
    const key = `${logId} ${cursor}`;
    if (!this.#acks.has(key)) this.#acks.set(key, { journal, logId, cursor, offsets: [] });
    this.#acks.get(key)!.offsets.push(offset);
  }

  /** Stores the messages in this turn, for a commit that needs no coordinator. The caller makes the acks. */
  storeAtOnce(): void {
    for (const { store } of this.#routed) store();
  }

  /** By journal. */
  toParts(): Map<string, PartRequest> {
    const parts = new Map<string, PartRequest>(
      Array.from(this.journals, (name) => [name, { sends: [], acks: [] }]),
    );
    for (const { message, targets: all } of this.#routed) {
      const writer = new ByteWriter();
      writeRecord(writer, message);
      for (const [journal, targets] of all)
        parts.get(journal)!.sends.push({ targets, record: writer.view() });
    }
    for (const { journal, ...ack } of this.#acks.values()) parts.get(journal)!.acks.push(ack);
    return parts;
  }

  #targetsOf(plan: Plan): Targets {
    let targets = this.#targetsByPlan.get(plan);
    if (targets !== undefined) return targets;
    this.#targetsByPlan.set(plan, (targets = new Map() as Targets));
    for (const { address } of plan.inboxes) pushTo(targets, address.journal, address.id);
    for (const { label } of plan.missedTargets) pushTo(targets, this.#heldJournal, this.#heldTarget(label));
    return targets;
  }

  #heldTarget({ variant, ...label }: HeldLabel): HeldTarget {
    return { vhost: this.#vhost, label, variant };
  }
}
