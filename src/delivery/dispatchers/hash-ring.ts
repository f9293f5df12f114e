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
  readonly #members: ReadonlySet<Member>;
  /** In order. Equal names share every point, and `c1` and `c11` share ten, so a point may repeat. */
  readonly #points: Uint32Array;
  /** The member at each point. Those that share a point are sorted by name. */
  readonly #owners: Member[];

  /** The first point in each of about as many equal arcs as there are points, so that a lookup needs no search. */
  readonly #firstInArc: Uint32Array;
  readonly #arcShift: number;

  /** The points of members that are on an `earlier` ring are copied from there, and not hashed and sorted again. */
  constructor(members: Iterable<Member>, earlier?: HashRing<Member>) {
    const all = (this.#members = new Set(members));
    const joined = [...all].filter((member) => !(earlier && earlier.#members.has(member)));
    const added = joined
      .sort(byName)
      .flatMap((owner) =>
        Array.from({ length: POINTS_PER_NAME }, (_, index) => ({
          owner,
          point: hashKey(owner.name + index),
        })),
      )
      .sort((a, b) => a.point - b.point);
    const [oldPoints, oldOwners] = earlier ? [earlier.#points, earlier.#owners] : [new Uint32Array(), []];
    const hasLeavers = oldPoints.length + added.length > all.size * POINTS_PER_NAME;
    const points = (this.#points = new Uint32Array(all.size * POINTS_PER_NAME));
    const owners = (this.#owners = new Array<Member>(points.length));
    for (let at = 0, old = 0, fresh = 0; at < points.length; at++) {
      if (hasLeavers) while (old < oldPoints.length && !all.has(oldOwners[old])) old++;
      const isOld =
        fresh === added.length ||
        (old < oldPoints.length &&
          (oldPoints[old] - added[fresh].point || byName(oldOwners[old], added[fresh].owner)) <= 0);
      points[at] = isOld ? oldPoints[old] : added[fresh].point;
      owners[at] = isOld ? oldOwners[old++] : added[fresh++].owner;
    }
    const shift = (this.#arcShift = Math.min(Math.clz32(points.length) - 1, HASH_BITS));
    const firstInArc = (this.#firstInArc = new Uint32Array(2 ** (HASH_BITS - shift)));
    for (let arc = 0, index = 0; arc < firstInArc.length; arc++) {
      while (index < points.length && points[index] >>> shift < arc) index++;
      firstInArc[arc] = index;
    }
  }

  /** The hashes that each member owns, in order and with both ends included. Members that share a point share its range. */
  ranges(): Map<Member, [first: number, last: number][]> {
    const ranges = new Map<Member, [number, number][]>();
    const points = this.#points;
    const add = (index: number, first: number, last: number): void => {
      for (const owner of new Set(this.#owners.slice(index, index + this.#sharersAt(index))))
        pushTo(ranges, owner, [first, last]);
    };
    let first = 0;
    for (let index = 0; index < points.length; index += this.#sharersAt(index)) {
      add(index, first, points[index]);
      first = points[index] + 1;
    }
    if (points.length > 0 && first < 2 ** HASH_BITS) add(0, first, 2 ** HASH_BITS - 1);
    return ranges;
  }

  ownerOf(hash: number): Member | undefined {
    const points = this.#points;
    if (points.length === 0) return undefined;
    let index = this.#firstInArc[hash >>> this.#arcShift];
    while (index < points.length && points[index] < hash) index += this.#sharersAt(index);
    if (index === points.length) index = 0;
    const sharers = this.#sharersAt(index);
    return this.#owners[sharers === 1 ? index : index + (hash % sharers)];
  }

  /** How many times the point repeats that is first at this index. */
  #sharersAt(index: number): number {
    const points = this.#points;
    return index + 1 < points.length && points[index + 1] === points[index] ? repeatsFrom(points, index) : 1;
  }
}

function repeatsFrom(points: Uint32Array, index: number): number {
  return partitionPoint(index, points.length, (each) => points[each] === points[index]) - index;
}
