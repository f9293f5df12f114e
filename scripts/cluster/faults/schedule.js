import { createHash } from 'node:crypto';

/**
 * What a seed decides: each fault's kind, the order of the machines, and a fraction for its length. The kinds are
 * dealt like cards, so that all come up equally often.
 */
export function* schedule(seed, kinds, machines) {
  let draws = 0;
  const draw = () => createHash('sha256').update(`${seed}/${draws++}`).digest().readUInt32BE() / 2 ** 32;
  const shuffled = (items) =>
    items
      .map((item) => ({ item, rank: draw() }))
      .sort((a, b) => a.rank - b.rank)
      .map(({ item }) => item);
  for (;;) {
    for (const kind of shuffled(kinds)) yield { kind, machines: shuffled(machines), fraction: draw() };
  }
}
