// Erlang's `phash2` of a list of binaries, which is built on Bob Jenkins's hash lookup2.

const GOLDEN_RATIO = 0x9e3779b9;
/** Erlang gives each type of term its own multiple of the golden ratio. */
const BINARY_SEED = Math.imul(GOLDEN_RATIO, 13);
const LIST_END_SEED = Math.imul(GOLDEN_RATIO, 2);
const LIST_END_TAG = 2;
/** What Erlang takes for the end of a list when the hash so far is 0. */
const LONE_LIST_END = 3_468_870_702;
const RANGE = 2 ** 27;
const BLOCK_BYTES = 12;
/** The shifts of lookup2's three rounds. */
const SHIFTS = [13, 8, 13, 12, 16, 5, 3, 10, 15];

/** The three words of lookup2. The last is the hash so far. */
const state = new Int32Array(3);

export function hashBinaries(first: Buffer, rest: readonly Buffer[]): number {
  state[2] = 0;
  addBinary(first);
  for (const binary of rest) addBinary(binary);
  if (state[2] === 0) return LONE_LIST_END % RANGE;
  state[0] = LIST_END_SEED + LIST_END_TAG;
  state[1] = LIST_END_SEED;
  mix();
  return state[2] & (RANGE - 1);
}

function addBinary(bytes: Buffer): void {
  state[2] += BINARY_SEED;
  if (bytes.length === 0) return;
  state[0] = state[1] = GOLDEN_RATIO;
  let at = 0;
  for (; at + BLOCK_BYTES <= bytes.length; at += BLOCK_BYTES) {
    for (let word = 0; word < 3; word++) state[word] += bytes.readInt32LE(at + 4 * word);
    mix();
  }
  // The length takes the lowest byte of the last word, and pushes the remaining bytes up.
  state[2] += bytes.length;
  for (let i = 0; at + i < bytes.length; i++) state[i >> 2] += bytes[at + i] << (8 * ((i & 3) + (i >> 3)));
  mix();
}

function mix(): void {
  for (let i = 0; i < SHIFTS.length; i += 3) {
    state[0] = (state[0] - state[1] - state[2]) ^ (state[2] >>> SHIFTS[i]);
    state[1] = (state[1] - state[2] - state[0]) ^ (state[0] << SHIFTS[i + 1]);
    state[2] = (state[2] - state[0] - state[1]) ^ (state[1] >>> SHIFTS[i + 2]);
  }
}
