// After a crash the topology still lists a run under this node's name. That run may be over, or alive in another directory.
import { UsageError } from '../../support/errors.ts';
import { LISTEN_MS, TICK_MS } from '../membership/timing.ts';
import type { NodeParts } from '../parts.ts';

type Listener = Pick<NodeParts, 'id' | 'name' | 'lockId' | 'registry' | 'detector' | 'waiters'>;
type Parts = Listener & Pick<NodeParts, 'directoryId' | 'revocations'>;

/**
 * Marks the listed run as stopped if it had this process's lock on the data directory, so that the topology lock can be
 * taken from it at once. Throws if the listed run is alive.
 */
export async function checkNamesake(parts: Listener): Promise<void> {
  const { name, lockId, registry, detector, waiters } = parts;
  const member = registry.members.get(name);
  if (member?.run === undefined) return;
  if (lockId !== undefined && member.lockId === lockId) return detector.markStopped(member.run.owner);
  if (!detector.stateOf(member.run.owner)?.hasStopped) await waiters.pause(LISTEN_MS);
  refuseIfAlive(parts, member.run.owner);
}

/** Waits out the lease of the listed run, which in another directory, or in a copy, may only be cut off. */
export async function outwaitNamesake(parts: Parts): Promise<void> {
  for (let run; (run = namesakeWithLease(parts)) !== undefined; await parts.waiters.pause(TICK_MS))
    parts.revocations.pursue(run, true);
}

export function namesakeWithLease(parts: Parts): string | undefined {
  const { name, directoryId, lockId, registry, detector, revocations } = parts;
  const member = registry.members.get(name);
  if (member?.run === undefined) return undefined;
  const run = member.run.owner;
  refuseIfAlive(parts, run);
  const hadThisLock = member.directoryId === directoryId && (member.lockId ?? lockId) === lockId;
  return hadThisLock || detector.stateOf(run)?.hasStopped || revocations.isRevoked(run) ? undefined : run;
}

/** A heartbeat may have been on its way for long, but an echo of this run was sent after this run began. */
function refuseIfAlive({ id, name, detector }: Listener, run: string): void {
  const heartbeat = detector.stateOf(run);
  if (heartbeat?.hasStopped === false && id in heartbeat.echoes)
    throw new UsageError(`a node named '${name}' is already running in this cluster`);
}
