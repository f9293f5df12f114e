import type { GroupCommit } from './journal/group-commit.ts';

/** Keeps a journal from making durable what rests on a change to the topology, before that change is durable. */
export interface TopologyOrder {
  /** What a write to these logs of the journal must wait for, if anything. */
  awaitedBy(journal: string, logIds: Iterable<number>): Promise<unknown> | undefined;
  /** Resolves once every change so far is durable. */
  synced(): Promise<unknown>;
}

/** Every write waits for every earlier change. That suits a topology on the journals' own disk, which stalls with them. */
export function topologyFirst(topology: GroupCommit): TopologyOrder {
  return {
    awaitedBy: () => (topology.isIdle ? undefined : topology.synced()),
    synced: () => topology.synced(),
  };
}
