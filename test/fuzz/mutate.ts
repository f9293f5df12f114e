// Random bytes, and small changes to good ones.
import { MalformedError } from '../../src/support/errors.ts';
import { range } from '../support/amqp.ts';

const EDGE_BYTES = [0, 0, 1, 2, 0x7f, 0x80, 0xce, 0xff, 0xff];
const EDGE_WORDS = [0, 1, 4, 5, 255, 256, 0xffff, 0x10000, 2 ** 31 - 1, 2 ** 31, 2 ** 32 - 1];
const ODD_TEXTS = [
  '',
  ' ',
  '__proto__',
  'constructor',
  '\0',
  '\r\n',
  '#',
  '*.#.',
  '%',
  'é'.repeat(127),
  '😀',
  '-1',
];
const ODD_NUMBERS = [0, 1, -1, 2, 255, 65_536, 2 ** 31, -(2 ** 31), 2 ** 53, 0.5, 1e300];

export const some = (random, most, make) => range(random.below(most + 1), make);

export const noise = (random, size = random.below(24)) => Buffer.from(range(size, () => random.below(256)));

export const oddText = (random) => random.pick(ODD_TEXTS);

export function oddJson(random, depth = 2) {
  return random.pick([
    () => random.pick([null, true, false]),
    () => random.pick(ODD_NUMBERS),
    () => oddText(random),
    () => some(random, depth, () => oddJson(random, depth - 1)),
    () => Object.fromEntries(some(random, depth, () => [oddText(random), oddJson(random, depth - 1)])),
  ])();
}

/** A copy with one value, at any depth, replaced or left out. */
export function mutateJson(random, value) {
  const keys = typeof value === 'object' && value !== null ? Object.keys(value) : [];
  if (keys.length === 0 || random.oneIn(12)) return oddJson(random);
  const key = random.pick(keys);
  const copy = structuredClone(value);
  copy[key] = random.oneIn(6) ? undefined : mutateJson(random, value[key]);
  return copy;
}

/** A copy of the same length, with a few changes. */
export function overwrite(random, source) {
  const bytes = Buffer.from(source);
  for (let left = 1 + random.below(3); left > 0 && bytes.length > 0; left--) {
    // Headers come first, and have most of the structure.
    const at = random.below(random.oneIn(3) ? Math.min(32, bytes.length) : bytes.length);
    random.pick([
      () => (bytes[at] ^= 1 << random.below(8)),
      () => (bytes[at] += random.pick([-1, 1])),
      () => (bytes[at] = random.pick(EDGE_BYTES)),
      () => at + 4 <= bytes.length && bytes.writeUInt32BE(random.pick(EDGE_WORDS), at),
      () => bytes.fill(random.pick(EDGE_BYTES), at, Math.min(bytes.length, at + random.below(12))),
      () => noise(random, 4).copy(bytes, at),
    ])();
  }
  return bytes;
}

export function mutate(random, source) {
  const [from, to] = [random.below(source.length + 1), random.below(source.length + 1)];
  if (!random.oneIn(3)) return overwrite(random, source);
  return Buffer.concat([
    source.subarray(0, from),
    ...random.pick([[], [source.subarray(to)], [noise(random), source.subarray(from)]]),
  ]);
}

export const mutateOneIn = (random, count, bytes) => (random.oneIn(count) ? mutate(random, bytes) : bytes);

/** A parser may refuse in one way only. What it takes, `use` must be able to use. */
export function parseAndUse(parse, use = () => {}) {
  let parsed;
  try {
    parsed = parse();
  } catch (error) {
    if (error instanceof MalformedError) return 'refused';
    throw error;
  }
  return use(parsed) ?? 'taken';
}
