import type { Pacer } from '../../support/async/pacer.ts';
import { borrowBuffer, giveBack } from '../../support/bytes/buffer-pool.ts';
import { ByteWriter } from '../../support/bytes/byte-writer.ts';
import { getU32, putU32 } from '../../support/bytes/bytes.ts';
import { pushTo } from '../../support/collections/push-to.ts';
import { type Claim, type GroupingRules, groupLogs } from './grouping.ts';
import type { PartBuilder } from './part-builder.ts';
import { PartSet, type SegmentBuilder } from './segment-builder.ts';

/** A stretch of records follows its size and the number of its claim. */
const STRETCH_HEADER_SIZE = 8;
/** About what a log's place in a claim takes in memory, until the buffer is emptied. */
const BYTES_PER_MEMBER = 48;
const [BYTES_PER_STEP, STEPS_PER_GROUP] = [256, 40];

interface BufferedClaim extends Claim {
  readonly number: number;
  stretches: number;
  /** The places of the groups that get the claim's messages, and the claim's set in the group that is being written. */
  readonly groups: number[];
  set: PartSet | undefined;
}

/** Live message records in the order of their arrival, on their way to a sealed segment where they lie by group. */
export class RegroupBuffer {
  readonly #capacity: number;
  readonly #borrowed: Buffer;
  readonly #stretches = new ByteWriter();
  #claims: BufferedClaim[] = [];
  readonly #claimsByKey = new Map<number | string, BufferedClaim>();
  #members = 0;
  #latest: BufferedClaim | undefined;
  #latestAt = 0;

  constructor(capacity: number) {
    this.#capacity = capacity;
    this.#stretches.buffer = this.#borrowed = borrowBuffer(capacity);
  }

  get size(): number {
    return this.#stretches.length;
  }

  /** An empty buffer takes anything. */
  hasRoomFor(bytes: number): boolean {
    return this.size === 0 || this.size + BYTES_PER_MEMBER * this.#members + 2 * bytes <= this.#capacity;
  }

  /** Copies whole records that these logs need. The logs must be in the order of their ids. */
  add(parts: readonly PartBuilder[], source: Buffer, from: number, to: number, records: number): void {
    const stretches = this.#stretches;
    const claim = this.#claimOf(parts);
    if (claim !== this.#latest) {
      this.#latest = claim;
      this.#latestAt = stretches.length;
      stretches.u32(0).u32(claim.number);
      claim.stretches++;
    }
    stretches.bytes(source, from, to);
    putU32(stretches.buffer, this.#latestAt, stretches.length - this.#latestAt);
    claim.bytes += to - from;
    claim.records += records;
  }

  /** Writes every record, a group at a time, and leaves the buffer empty. */
  async emptyInto(builder: SegmentBuilder, rules: GroupingRules, pacer: Pacer): Promise<void> {
    const claims = this.#claims;
    const setsByGroup = assignGroups(claims, groupLogs(claims, rules));
    const { buffer } = this.#stretches;
    const { positions, ends } = this.#sortByGroup(setsByGroup);
    let next = 0;
    for (const [group, sets] of setsByGroup.entries()) {
      for (const [claim, parts] of sets) claim.set = new PartSet(parts);
      for (; next < ends[group]; next++) {
        const start = positions[next];
        const end = start + getU32(buffer, start);
        const set = claims[getU32(buffer, start + 4)].set!;
        for (let at = start + STRETCH_HEADER_SIZE; at < end;) {
          at = builder.addMessages(set, buffer, at, end);
          if (builder.isBackedUp) await builder.write();
        }
        if (pacer.step(1 + (end - start) / BYTES_PER_STEP)) await pacer.pause();
      }
      builder.endBlock();
      if (pacer.step(STEPS_PER_GROUP)) await pacer.pause();
      if (builder.isBackedUp) await builder.write();
    }
    this.#claims = [];
    this.#claimsByKey.clear();
    this.#latest = undefined;
    this.#stretches.length = this.#members = 0;
  }

  close(): void {
    giveBack(this.#borrowed);
  }

  #claimOf(parts: readonly PartBuilder[]): BufferedClaim {
    const latest = this.#latest;
    if (parts.length > 1 && latest?.parts.length === parts.length && isSame(latest.parts, parts))
      return latest;
    const key = parts.length === 1 ? parts[0].log.id : parts.map(({ log }) => log.id).join();
    let claim = this.#claimsByKey.get(key);
    if (claim !== undefined) return claim;
    claim = {
      parts,
      bytes: 0,
      records: 0,
      number: this.#claims.length,
      stretches: 0,
      groups: [],
      set: undefined,
    };
    this.#claims.push(claim);
    this.#claimsByKey.set(key, claim);
    this.#members += parts.length;
    return claim;
  }

  /** A counting sort of the stretches' positions, by group and then by arrival. `ends` says where each group stops. */
  #sortByGroup(setsByGroup: readonly GroupSets[]): { positions: Uint32Array; ends: Uint32Array } {
    const { buffer, length } = this.#stretches;
    const ends = new Uint32Array(setsByGroup.length);
    let total = 0;
    setsByGroup.forEach((sets, group) => {
      ends[group] = total;
      for (const { stretches } of sets.keys()) total += stretches;
    });
    const positions = new Uint32Array(total);
    for (let at = 0; at < length; at += getU32(buffer, at))
      for (const group of this.#claims[getU32(buffer, at + 4)].groups) positions[ends[group]++] = at;
    return { positions, ends };
  }
}

/** The claims that reach a group, each with those of its logs that are in the group. */
type GroupSets = Map<BufferedClaim, PartBuilder[]>;

function assignGroups(claims: readonly BufferedClaim[], groups: readonly PartBuilder[][]): GroupSets[] {
  const groupOf = new Map(groups.flatMap((parts, group) => parts.map((part) => [part, group] as const)));
  const setsByGroup = groups.map((): GroupSets => new Map());
  for (const claim of claims) {
    for (const part of claim.parts) {
      const group = groupOf.get(part)!;
      if (!setsByGroup[group].has(claim)) claim.groups.push(group);
      pushTo(setsByGroup[group], claim, part);
    }
  }
  return setsByGroup;
}

function isSame(some: readonly PartBuilder[], others: readonly PartBuilder[]): boolean {
  for (let index = 0; index < some.length; index++) if (some[index] !== others[index]) return false;
  return true;
}
