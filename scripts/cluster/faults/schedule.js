import { createHash } from 'node:crypto';

/** With three machines, some nodes then share a server for about half of the faults. */
const ANY_ORDER_SHARE = 0.4;

/**
 * What a seed decides: each fault's kind, the order of the machines, a fraction for its length, and the NATS servers
 * of each node that the fault restarts. The kinds are dealt like cards, so that all come up equally often.
 */
export function* schedule(seed, kinds, machines) {
  let draws = 0;
  const draw = () => createHash('sha256').update(`${seed}/${draws++}`).digest().readUInt32BE() / 2 ** 32;
  const shuffled = (items) =>
    items
      .map((item) => ({ item, rank: draw() }))
      .sort((a, b) => a.rank - b.rank)
      .map(({ item }) => item);
  const serversOf = (own) =>
    draw() < ANY_ORDER_SHARE ? shuffled(machines) : [own, ...machines.filter((other) => other !== own)];
  for (;;) {
    for (const kind of shuffled(kinds)) {
      const servers = new Map(machines.map((machine) => [machine, serversOf(machine)]));
      yield { kind, machines: shuffled(machines), fraction: draw(), servers };
    }
  }
}
