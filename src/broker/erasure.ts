// Erases the bodies of the messages that are gone, on every node.
import { SHARED_JOURNAL } from '../storage/storage.ts';
import { within } from '../support/async/within.ts';
import { RefusedError } from '../support/errors.ts';
import type { Broker } from './broker.ts';
import { ClusterQuery } from './cluster/cluster-query.ts';

const REMOVAL_PATIENCE_MS = 30_000;

export interface Erasure {
  readonly nodes: readonly string[];
  /** The archives that the nodes use. */
  readonly archives: readonly string[];
  /** Held messages are not acked, so their bodies stay. */
  readonly heldMessages: number;
}

export const ERASE = new ClusterQuery('erase', async ({ cluster, clock, storage, vhosts }) => {
  const { control, node } = cluster;
  const replicated = control ? await within(clock, REMOVAL_PATIENCE_MS, control.replicatedJournals()) : [];
  if (replicated === undefined) throw incomplete("a deleted stream's journal or objects are still there");
  const erased = Array.from(storage.stores, ({ name }) => name);
  await storage.erase();
  const held = [...vhosts.values()].reduce((sum, each) => sum + (each.held.isHere ? each.held.size : 0), 0);
  return { node, replicated, erased, archive: storage.context.archive?.url, held };
});

/** Resolves once no file or object of any node has the body of a message that was gone before the call. */
export async function eraseEverywhere(broker: Broker): Promise<Erasure> {
  const { cluster } = broker;
  const unfit = cluster.nodes.find(({ isRunning }) => !isRunning);
  if (unfit !== undefined) throw incomplete(`node '${unfit.name}' is down`);
  if (!broker.storage.store(SHARED_JOURNAL)!.canRewrite)
    throw incomplete('some node of the cluster has yet to be upgraded');
  const answers = await ERASE.askAll(broker, undefined);
  const nodes = answers.map(({ node }) => node).sort();
  const lost = cluster.nodes.find(({ name }) => !nodes.includes(name));
  if (lost !== undefined) throw incomplete(`node '${lost.name}' is down`);
  const erased = new Set(answers.flatMap((answer) => answer.erased));
  const missed = answers[0].replicated.find((journal) => !erased.has(journal));
  if (missed !== undefined) throw incomplete(`journal '${missed}' is moving between the nodes`);
  return {
    nodes,
    archives: [...new Set(answers.flatMap(({ archive }) => archive ?? []))],
    heldMessages: answers.reduce((sum, { held }) => sum + held, 0),
  };
}

function incomplete(reason: string): RefusedError {
  return new RefusedError('unavailable', `not everything can be erased now, since ${reason}`);
}
