import type { Job } from './async/pacer.ts';

const RUN_LENGTH = 256;
const BYTES_PER_STEP = 32;
const [OPEN, COMMA, CLOSE] = ['[', ',', ']'].map((text) => Buffer.from(text));

type Entry = readonly [key: string, value: string];

interface Run {
  readonly entries: readonly Entry[];
  readonly bytes: Buffer;
}

/** Encodes a map's entries as a JSON list. Most of the work can be done beforehand, even while the map changes. */
export class MapEncoder {
  isPreparing = false;
  readonly #map: ReadonlyMap<string, string>;
  /** Runs of consecutive entries, by their first key. */
  readonly #prepared = new Map<string, Run>();

  constructor(map: ReadonlyMap<string, string>) {
    this.#map = map;
  }

  *prepare(): Job {
    this.isPreparing = true;
    const all = [...this.#map];
    for (let at = 0; at < all.length; at += RUN_LENGTH) {
      const run = encodeRun(all.slice(at, at + RUN_LENGTH));
      this.#prepared.set(all[at][0], run);
      yield run.bytes.length / BYTES_PER_STEP;
    }
    this.isPreparing = false;
  }

  /** The entries as they are now. A prepared run is used if the map still has just those entries in a row. */
  encode(): Buffer {
    const all = [...this.#map];
    const parts: Buffer[] = [];
    for (let at = 0; at < all.length;) {
      let run = this.#prepared.get(all[at][0]);
      if (!run?.entries.every(([key, value], i) => key === all[at + i]?.[0] && value === all[at + i][1])) {
        let end = at + 1;
        while (end < all.length && !this.#prepared.has(all[end][0])) end++;
        run = encodeRun(all.slice(at, end));
      }
      parts.push(COMMA, run.bytes);
      at += run.entries.length;
    }
    return Buffer.concat([OPEN, ...parts.slice(1), CLOSE]);
  }
}

function encodeRun(entries: readonly Entry[]): Run {
  return { entries, bytes: Buffer.from(JSON.stringify(entries)).subarray(1, -1) };
}
