import { type Clock, Wakeup } from '../support/clock.ts';
import { EjectedError } from '../support/errors.ts';
import type { Logger } from '../support/logger.ts';
import type { LeaseRecords } from './jetstream/lease-records.ts';
import { newLeaseClock } from './lease-clock.ts';
import type { Action, Heartbeat } from './membership/actions.ts';
import { Membership } from './membership/membership.ts';
import { TICK_MS } from './membership/timing.ts';
import type { Transport } from './transport.ts';
import type { Waiters } from './waiters.ts';

const ITEMS_IN_A_LONG_TURN = 1000;

interface Parts {
  readonly id: string;
  readonly transport: Transport;
  readonly clock: Clock;
  readonly waiters: Waiters;
  readonly logger: Logger;
  readonly fail: (error: unknown) => void;
}

/** Feeds `Membership` with ticks, heartbeats and JetStream's answers, and carries out its actions. */
export class MembershipDriver {
  readonly membership: Membership;
  /** Set once the cluster's id is known, which is before the first request for a lease. */
  leaseRecords!: LeaseRecords;
  /** Called after each input. */
  onUpdate: () => void = () => {};
  onTick: () => void = () => {};
  onExpel: () => void = () => {};
  readonly #parts: Parts;
  readonly #subject: string;
  /** The changes of one turn share a heartbeat. */
  readonly #sending: Wakeup;
  #cancelTick: () => void;
  #excuses = 0;
  #regained: Promise<unknown> | undefined;

  constructor(parts: Parts, subject: string) {
    const { id, transport, clock } = parts;
    const clocks = {
      leaseTime: newLeaseClock(),
      elapsedTime: () => performance.now(),
      wallTime: () => Date.now(),
      brokerTime: () => clock.now(),
    };
    this.membership = new Membership(id, clocks, (action) => this.#carryOut(action));
    this.#parts = parts;
    this.#subject = subject;
    this.#sending = new Wakeup(clock, () => this.#send());
    this.#cancelTick = clock.after(TICK_MS, this.#tick);
    transport.subscribe(subject, (bytes) => {
      this.membership.hear(JSON.parse(bytes.toString()) as Heartbeat);
      this.onUpdate();
    });
    this.#send();
  }

  /** Set while the lease has lapsed. The promise resolves when the lease is held again, which may be never. */
  get leaseRenewal(): Promise<unknown> | undefined {
    const { lease } = this.membership;
    if (lease.isHeld) return undefined;
    return (this.#regained ??= this.#parts.waiters
      .until(() => lease.isHeld)
      .then(
        () => (this.#regained = undefined),
        () => new Promise(() => {}),
      ));
  }

  /** Tells the other nodes that this node is busy until the caller's turn ends, and resolves once that is sent. */
  async excusePause(items: number): Promise<void> {
    if (items < ITEMS_IN_A_LONG_TURN) return;
    this.#excuses++;
    this.#send();
    await this.#parts.transport.flush();
    this.#parts.clock.defer(() => this.#excuses--);
  }

  stop(): void {
    this.#cancelTick();
    this.#sending.stop();
    this.onUpdate = this.onExpel = () => {};
    this.membership.detector.announce('hasStopped', true);
    this.#send();
    // The other nodes delete a member's record, but do not know of a run that was refused or stopped before it joined.
    if (!this.membership.hasBeenMember)
      (this.leaseRecords as LeaseRecords | undefined)?.delete(this.#parts.id);
  }

  readonly #tick = (): void => {
    this.#cancelTick = this.#parts.clock.after(TICK_MS, this.#tick);
    this.membership.tick();
    this.onTick();
    this.onUpdate();
  };

  #send(): void {
    const heartbeat = this.membership.detector.heartbeat();
    heartbeat.isBusy = this.#excuses > 0;
    this.#parts.transport.publish(this.#subject, Buffer.from(JSON.stringify(heartbeat)));
  }

  #carryOut(action: Action): void {
    const { transport, waiters, logger, fail } = this.#parts;
    if (waiters.signal.aborted) return;
    switch (action.kind) {
      case 'send-heartbeat':
        return this.#sending.soon();
      case 'read-lease':
      case 'write-lease':
        return void this.leaseRecords.ask(action).then((answer) => {
          this.membership.noteLeaseAnswer(answer);
          this.onUpdate();
        });
      case 'delete-lease':
        return this.leaseRecords.delete(action.run);
      case 'change-server':
        return transport.changeServer();
      case 'expel':
        return this.onExpel();
      case 'leave':
        if (this.membership.phase !== 'leaving') fail(new EjectedError(action.cause));
        return;
      case 'warn':
        return logger.warn({ cause: action.cause }, action.text);
    }
  }
}
