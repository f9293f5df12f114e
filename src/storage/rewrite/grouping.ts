// Decides which logs share the blocks of a sealed segment. A log reads only its own group's blocks, and a message is
// stored once in each group that has one of its logs. So small groups are fast to read, and large groups take less room.
import { pushTo } from '../../support/collections/push-to.ts';
import type { PartBuilder } from './part-builder.ts';

/** A log joins no group that would make it read more than this many times its own bytes. */
const MOST_READ_FACTOR = 8;
/** Past this many copies of the average byte, all logs that share anything become one group. */
const MOST_COPIES = 2.5;
/** A broadcast may be in thousands of groups, so a log considers only the latest that each of its claims is in. */
const GROUPS_PER_CLAIM = 4;

/** Some logs, and the messages that exactly these logs need. */
export interface Claim {
  readonly parts: readonly PartBuilder[];
  bytes: number;
  records: number;
}

export interface GroupingRules {
  /** Messages of this average size fill blocks so fast that reading one reads little else. */
  readonly largeBytes: number;
  readonly mayCopy: boolean;
}

class Group {
  readonly parts: PartBuilder[] = [];
  bytes = 0;
}

/** The groups, in the order of their logs' ids. Logs that are read merged are always one group. */
export function groupLogs(claims: readonly Claim[], rules: GroupingRules): PartBuilder[][] {
  const claimsOf = new Map<PartBuilder, Claim[]>();
  for (const claim of claims) for (const part of claim.parts) pushTo(claimsOf, part, claim);
  const [merged, sharing, alone]: PartBuilder[][] = [[], [], []];
  for (const [part, own] of claimsOf)
    (part.log.isReadMerged ? merged : own.some(({ parts }) => parts.length > 1) ? sharing : alone).push(part);
  const groups = cluster(merged, sharing, claimsOf, rules) ?? [[...merged, ...sharing]];
  const byId = (a: PartBuilder, b: PartBuilder): number => a.log.id - b.log.id;
  return [
    ...groups.filter((parts) => parts.length > 0).map((parts) => parts.sort(byId)),
    ...alone.map((part) => [part]),
  ].sort(([a], [b]) => byId(a, b));
}

/** Largest log first, each joins the group that already has most of its bytes. Gives up if that takes too many copies. */
function cluster(
  merged: readonly PartBuilder[],
  sharing: readonly PartBuilder[],
  claimsOf: ReadonlyMap<PartBuilder, readonly Claim[]>,
  { largeBytes, mayCopy }: GroupingRules,
): PartBuilder[][] | undefined {
  const sumOf = (claims: Iterable<Claim>, field: 'bytes' | 'records'): number =>
    Array.from(claims).reduce((sum, claim) => sum + claim[field], 0);
  const distinctBytes = sumOf(
    new Set([...merged, ...sharing].flatMap((part) => claimsOf.get(part)!)),
    'bytes',
  );
  let spareBytes = distinctBytes * (mayCopy ? MOST_COPIES : 1);
  const groups = [new Group()];
  const groupsOf = new Map<Claim, Group[]>();
  const join = (part: PartBuilder, group: Group): void => {
    group.parts.push(part);
    for (const claim of claimsOf.get(part)!) {
      if (groupsOf.get(claim)?.includes(group)) continue;
      groupsOf.set(claim, [group, ...(groupsOf.get(claim) ?? [])].slice(0, GROUPS_PER_CLAIM));
      group.bytes += claim.bytes;
      spareBytes -= claim.bytes;
    }
  };
  for (const part of merged) join(part, groups[0]);
  const sized = sharing.map((part) => ({ part, bytes: sumOf(claimsOf.get(part)!, 'bytes') }));
  for (const { part, bytes } of sized.sort((a, b) => b.bytes - a.bytes)) {
    const overlaps = new Map<Group, number>();
    for (const claim of claimsOf.get(part)!)
      for (const group of groupsOf.get(claim) ?? [])
        overlaps.set(group, (overlaps.get(group) ?? 0) + claim.bytes);
    const isLarge = bytes >= largeBytes * sumOf(claimsOf.get(part)!, 'records');
    let [best, mostOverlap]: [Group | undefined, number] = [undefined, 0];
    for (const [group, overlap] of overlaps) {
      const isCheapToRead = 2 * overlap >= bytes && group.bytes + bytes - overlap <= MOST_READ_FACTOR * bytes;
      if (overlap > mostOverlap && (isLarge || isCheapToRead)) [best, mostOverlap] = [group, overlap];
    }
    if (best === undefined) groups.push((best = new Group()));
    join(part, best);
    if (spareBytes < 0) return undefined;
  }
  return groups.map(({ parts }) => parts);
}
