import { distance } from 'fastest-levenshtein';
import { LRUCache } from 'lru-cache';
import type { FieldTable } from '../../message/field-table.ts';
import type { Message } from '../../message/message.ts';
import type { ProducerIdentity } from '../../routing/census/key-traffic.ts';
import { PatternSet } from '../../routing/patterns.ts';
import { wordsOf } from '../../routing/topic.ts';
import { preconditionFailed } from '../../support/errors.ts';

const MOST_PRODUCERS = 100;
const MOST_KEYS = 10;

export interface Breach {
  readonly producer: string;
  messages: number;
  lastSeen: number;
  /** The first illegal key that the producer used. */
  readonly key: string;
  /** The messages of each of the producer's first few illegal keys. A node of an earlier release does not count these. */
  readonly keys?: Map<string, number>;
}

/** An exchange's legal routing keys, and the producers that have used illegal keys. */
export class Contract {
  readonly patterns: readonly string[];
  readonly isEnforced: boolean;
  /** Every breach since the broker started. */
  total = 0;
  readonly #legal: PatternSet;
  readonly #breaches = new LRUCache<string, Breach>({ max: MOST_PRODUCERS });

  private constructor(patterns: readonly string[], isEnforced: boolean) {
    this.patterns = patterns;
    this.isEnforced = isEnforced;
    this.#legal = new PatternSet(patterns);
  }

  /** The contract that checked arguments give. An unchanged contract is `current` itself, and so keeps its breaches. */
  static of(settings: FieldTable, current: Contract | undefined): Contract | undefined {
    const patterns = settings.get('x-contract')?.asArray()?.map(String);
    if (patterns === undefined) return undefined;
    const isEnforced = settings.get('x-contract-mode')?.asText() === 'enforce';
    const isSame =
      current?.isEnforced === isEnforced && JSON.stringify(current.patterns) === JSON.stringify(patterns);
    return isSame ? current : new Contract(patterns, isEnforced);
  }

  /** The latest first. */
  get breaches(): Breach[] {
    return [...this.#breaches.values()];
  }

  allows(key: Buffer): boolean {
    return this.#legal.has(key);
  }

  /** Counts a message with an illegal key, and throws if the contract is enforced. `subject` names the exchange. */
  check(message: Message, { label }: ProducerIdentity, subject: string): void {
    const isLegal = this.#legal.has(message.keyBytes, message.keyStart, message.keyEnd);
    if (!isLegal) this.#noteBreach(message.routingKey, message, label, subject);
    else {
      for (const key of message.otherKeys)
        if (!this.#legal.has(key)) return this.#noteBreach(key, message, label, subject);
    }
  }

  #noteBreach(illegal: Buffer, message: Message, label: string, subject: string): void {
    const key = illegal.toString();
    const breach = this.#breaches.get(label) ?? {
      producer: label,
      messages: 0,
      lastSeen: 0,
      key,
      keys: new Map(),
    };
    const keys = breach.keys!;
    if (keys.size < MOST_KEYS || keys.has(key)) keys.set(key, (keys.get(key) ?? 0) + 1);
    if (breach.messages++ === 0) this.#breaches.set(label, breach);
    breach.lastSeen = message.arrivedAt;
    this.total++;
    if (!this.isEnforced) return;
    throw preconditionFailed(
      `routing key '${key}' is not legal, and the nearest legal pattern is '${this.nearest(key)}', in the contract of ${subject}`,
    );
  }

  /** The pattern that the key would match with the fewest changed letters. */
  nearest(key: string): string {
    const words = wordsOf(key);
    const distances = this.patterns.map((pattern) => distance(key, fillIn(wordsOf(pattern), words)));
    return this.patterns[distances.indexOf(Math.min(...distances))];
  }
}

/** The pattern with the key's own words in the place of its wildcards. */
function fillIn(pattern: readonly string[], key: readonly string[]): string {
  const filled: string[] = [];
  pattern.forEach((word, index) => {
    if (word === '#')
      filled.push(...key.slice(filled.length, Math.max(0, key.length - (pattern.length - index - 1))));
    else filled.push(word === '*' ? (key.at(filled.length) ?? word) : word);
  });
  return filled.join('.');
}
