// A message is stamped by one node and may be expired by another, so the nodes' broker times must agree.
import type { Clock } from '../../support/clock.ts';
import { UsageError } from '../../support/errors.ts';
import type { ClockLead } from '../membership/failure-detector.ts';
import { LISTEN_MS } from '../membership/timing.ts';
import type { NodeParts } from '../parts.ts';

const MOST_SKEW_MS = 5000;

type Parts = Pick<NodeParts, 'registry' | 'detector' | 'waiters' | 'logger'>;

/** A node whose clock has no `shiftBy` is refused instead. */
type ShiftableClock = Clock & { shiftBy?(ms: number): void };

/** This node's leads over the running nodes if its broker time agrees with none of theirs, and otherwise no leads. */
export function findSkews({ registry, detector }: Pick<Parts, 'registry' | 'detector'>): ClockLead[] {
  const leads = registry.runningIds.flatMap((id) => detector.clockLeadOver(id) ?? []);
  return leads.every(({ brokerMs }) => Math.abs(brokerMs) > MOST_SKEW_MS) ? leads : [];
}

/**
 * Broker time lags for days after a machine's clock has been set forward, so a node whose machine agrees with the
 * others' takes their broker time. Call this before any message is stamped or expired.
 */
export async function adoptClusterTime(parts: Parts, clock: ShiftableClock): Promise<void> {
  // A node that agrees may not have been heard yet.
  if (findSkews(parts).length > 0) await parts.waiters.pause(LISTEN_MS);
  const skews = findSkews(parts);
  if (skews.length === 0) return;
  const trusted = skews.filter(({ wallMs }) => Math.abs(wallMs) <= MOST_SKEW_MS);
  if (trusted.length === 0 || clock.shiftBy === undefined) {
    const lead = trusted.at(0)?.brokerMs ?? skews[0].wallMs;
    const difference = `${Math.round(Math.abs(lead) / 1000)} s ${lead > 0 ? 'ahead of' : 'behind'}`;
    throw new UsageError(`this machine's clock is ${difference} the other nodes': set it, and start again`);
  }
  // The earliest of their times expires nothing early.
  const shiftMs = -Math.max(...trusted.map(({ brokerMs }) => brokerMs));
  clock.shiftBy(shiftMs);
  parts.logger.warn({ seconds: Math.round(shiftMs / 1000) }, "taking the other nodes' time");
  // The leads are as of the last heartbeats, so until newer heartbeats come, joining would still find a skew.
  await parts.waiters.pause(LISTEN_MS);
}
