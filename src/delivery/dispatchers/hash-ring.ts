import { hashKey } from '../../message/message.ts';
import { byName } from '../../support/collections/compare.ts';
import { pushTo } from '../../support/collections/push-to.ts';
import { partitionPoint } from '../../support/collections/search.ts';

const POINTS_PER_NAME = 100;
const HASH_BITS = 31;

/**
 * Finds the owner of a key's hash from the members' names alone. Each member has points on a ring, at the hashes of its
 * name followed by 0 to 99. A key belongs to the first point at or after the key's hash.
 */
export class HashRing<Member extends { readonly name: string }> {
  readonly #points: Uint32Array;
  /** The members at each point, sorted by name. Equal names share every point, and `c1` and `c11` share ten. */
  readonly #owners: Member[][];

  /** The first point in each of about as many equal arcs as there are points, so that a lookup needs no search. */
  readonly #firstInArc: Uint32Array;
  readonly #arcShift: number;

  constructor(members: Iterable<Member>) {
    const byPoint = new Map<number, Member[]>();
    for (const member of [...members].sort(byName)) {
      for (let i = 0; i < POINTS_PER_NAME; i++) pushTo(byPoint, hashKey(member.name + i), member);
    }
    const points = (this.#points = Uint32Array.from(byPoint.keys()).sort());
    this.#owners = Array.from(points, (point) => byPoint.get(point)!);
    const shift = (this.#arcShift = Math.min(Math.clz32(points.length) - 1, HASH_BITS));
    this.#firstInArc = Uint32Array.from({ length: 2 ** (HASH_BITS - shift) }, (_, arc) =>
      partitionPoint(0, points.length, (index) => points[index] >>> shift < arc),
    );
  }

  /** The hashes that each member owns, in order and with both ends included. Members that share a point share its range. */
  ranges(): Map<Member, [first: number, last: number][]> {
    const ranges = new Map<Member, [number, number][]>();
    const points = [...this.#points];
    let first = 0;
    for (const [index, last] of points.length === 0 ? [] : [...points, 2 ** HASH_BITS - 1].entries()) {
      if (first <= last)
        for (const owner of new Set(this.#owners[index % points.length]))
          pushTo(ranges, owner, [first, last]);
      first = last + 1;
    }
    return ranges;
  }

  ownerOf(hash: number): Member | undefined {
    const points = this.#points;
    if (points.length === 0) return undefined;
    let index = this.#firstInArc[hash >>> this.#arcShift];
    while (index < points.length && points[index] < hash) index++;
    const owners = this.#owners[index === points.length ? 0 : index];
    return owners.length === 1 ? owners[0] : owners[hash % owners.length];
  }
}
