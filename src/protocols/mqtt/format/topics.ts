// Topics as routing keys. Slashes and dots trade places, so every topic has its own key, and nothing is lost either way.
import { isUtf8 } from 'node:buffer';
import { MalformedError } from '../../../support/errors.ts';
import { MqttError, Reason } from '../codec/packets.ts';
import { LONGEST_FILTER, MOST_TOPIC_LEVELS } from '../limits.ts';

const [HASH, DOLLAR, PLUS, DOT, SLASH] = Buffer.from('#$+./');
export const SHARE_PREFIX = '$share/';

/** Turns a topic into its key, or a key into its topic. */
export const swapSeparators = (text: string): string =>
  text.replaceAll(/[./]/g, (separator) => (separator === '.' ? '/' : '.'));

/** Checks the topic `bytes[start, end)`, and turns it into its key in place. */
export function topicToKey(bytes: Buffer, start: number, end: number): void {
  let [levels, allBits] = [1, 0];
  for (let at = start; at < end; at++) {
    const byte = bytes[at];
    allBits |= byte;
    if (byte > SLASH) continue;
    if (byte === DOT) bytes[at] = SLASH;
    else if (byte === SLASH) {
      bytes[at] = DOT;
      levels++;
    } else if (byte === PLUS || byte === HASH) throw invalidTopic('contains a wildcard');
    else if (byte === 0) throw new MalformedError('a topic contains U+0000');
  }
  if (allBits >= 0x80 && !isUtf8(bytes.subarray(start, end)))
    throw new MalformedError('a topic is not UTF-8');
  if (start === end) throw invalidTopic('is empty');
  if (levels > MOST_TOPIC_LEVELS) throw invalidTopic(`has more than ${MOST_TOPIC_LEVELS} levels`);
}

/** Writes the topic of the key `key[start, end)`, and returns the position after the topic. */
export function putTopic(key: Buffer, start: number, end: number, target: Buffer, at: number): number {
  for (; start < end; start++) {
    const byte = key[start];
    // The two separators differ only in their lowest bit.
    target[at++] = (byte | 1) === SLASH ? byte ^ 1 : byte;
  }
  return at;
}

/** Another protocol's key, changed so that its topic is one that MQTT allows. */
export function keyWithValidTopic(key: Buffer): Buffer {
  const escaped = key.toString().replaceAll(/[\0+#]/g, (character) => encodeURIComponent(character));
  const bytes = Buffer.from(escaped || '_');
  // Decoding mends a character that the cut has split, which takes up to two more bytes.
  return bytes.length <= 0xffff ? bytes : Buffer.from(bytes.toString('utf8', 0, 0xffff - 2));
}

export interface Filter {
  /** The name of the group, for a shared subscription. */
  readonly group: string | undefined;
  /** The filter without the prefix of a shared subscription. */
  readonly topics: string;
}

export function parseFilter(filter: string): Filter {
  if (Buffer.byteLength(filter) > LONGEST_FILTER)
    throw invalidFilter(`has more than ${LONGEST_FILTER} bytes`);
  const levels = filter.split('/');
  const group = filter.startsWith(SHARE_PREFIX) ? levels.splice(0, 2)[1] : undefined;
  const topics = levels.join('/');
  if (group === '' || /[+#]/.test(group ?? '')) throw invalidFilter('has no valid name after $share');
  if (topics === '') throw invalidFilter('is empty');
  if (levels.length > MOST_TOPIC_LEVELS) throw invalidFilter(`has more than ${MOST_TOPIC_LEVELS} levels`);
  const isValid = (level: string, index: number): boolean =>
    level === '+' || (level === '#' && index === levels.length - 1) || !/[+#]/.test(level);
  if (!levels.every(isValid)) throw invalidFilter('has a misplaced wildcard');
  return { group, topics };
}

/** A binding matches all that its filter does, and can match more: topics that begin with `$`, and any level for a `*`. */
export const bindingKeyOf = (topics: string): string => swapSeparators(topics).replaceAll('+', '*');

export const filterOfBinding = (key: string): string =>
  swapSeparators(key).replaceAll(/(?<=^|\/)\*(?=\/|$)/g, '+');

/** A filter in the form that `matches` takes: with a key's separators, and a character for each byte. */
export const patternOf = (topics: string): string => Buffer.from(swapSeparators(topics)).toString('latin1');

/** Whether the key `key[at, end)` is that of a topic which the pattern's filter matches. */
export function matches(pattern: string, key: Buffer, at: number, end: number): boolean {
  if (key[at] === DOLLAR && pattern.charCodeAt(0) !== DOLLAR) return false;
  for (let index = 0; index < pattern.length; index++) {
    const expected = pattern.charCodeAt(index);
    if (expected === HASH) return true;
    if (expected === PLUS) while (at < end && key[at] !== DOT) at++;
    // A `#` matches its parent level too.
    else if (at === end) return expected === DOT && pattern.charCodeAt(index + 1) === HASH;
    else if (key[at++] !== expected) return false;
  }
  return at === end;
}

const invalidTopic = (fault: string): MqttError => new MqttError(Reason.invalidTopic, `a topic ${fault}`);
const invalidFilter = (fault: string): MqttError =>
  new MqttError(Reason.invalidFilter, `a topic filter ${fault}`);
