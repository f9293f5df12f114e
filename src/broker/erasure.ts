// Erases the bodies of the messages that are gone, on every node.
import { RefusedError } from '../support/errors.ts';
import type { Broker } from './broker.ts';
import { ClusterQuery } from './cluster/cluster-query.ts';

export interface Erasure {
  readonly nodes: readonly string[];
  /** The archives that the nodes use. */
  readonly archives: readonly string[];
  /** Held messages are not acked, so their bodies stay. */
  readonly heldMessages: number;
}

export const ERASE = new ClusterQuery('erase', async ({ cluster, storage, vhosts }: Broker, _: undefined) => {
  const journals = Array.from(storage.stores, ({ name }) => name);
  await storage.erase();
  const held = [...vhosts.values()].reduce((sum, { held: each }) => sum + (each.isHere ? each.size : 0), 0);
  return { node: cluster.node, journals, archive: storage.context.archive?.url, held };
});

/** Resolves once no file or object of any node has the body of a message that was gone before the call. */
export async function eraseEverywhere(broker: Broker): Promise<Erasure> {
  const { cluster, logDirectory } = broker;
  const refuse = (reason: string): never => {
    throw new RefusedError('unavailable', `the erasure is not complete, since ${reason}: try again later`);
  };
  const replicated = (): string[] =>
    [cluster.placement.heldJournal, ...logDirectory.journals].filter(
      (journal) => cluster.homeOf(journal) === undefined,
    );
  const down = cluster.nodes.find(({ isRunning }) => !isRunning);
  if (down !== undefined) refuse(`node '${down.name}' is down`);
  const journalsBefore = new Set(replicated());

  const answers = await ERASE.askAll(broker, undefined);
  const nodes = answers.map(({ node }) => node).sort();
  const lost = cluster.nodes.find(({ name }) => !nodes.includes(name));
  if (lost !== undefined) refuse(`node '${lost.name}' is down`);
  const erased = new Set(answers.flatMap(({ journals }) => journals));
  const missed = replicated().find((journal) => journalsBefore.has(journal) && !erased.has(journal));
  if (missed !== undefined) refuse(`journal '${missed}' is moving between the nodes`);
  return {
    nodes,
    archives: [...new Set(answers.flatMap(({ archive }) => archive ?? []))],
    heldMessages: answers.reduce((sum, { held }) => sum + held, 0),
  };
}
