import { browse, browseAmong } from '../../../delivery/reading/browse.ts';
import type { Message } from '../../../message/message.ts';
import type { Log } from '../../../storage/log/log.ts';
import { Pacer } from '../../../support/async/pacer.ts';
import { OffsetSet } from '../../../support/collections/offset-set.ts';
import { heapLimitBytes } from '../../../support/heap-limit.ts';
import { MqttMessage } from '../format/mqtt-message.ts';
import { matches, patternOf, swapSeparators } from '../format/topics.ts';
import { TopicIndex } from './topic-index.ts';

/** An index that filled the heap would end the broker again at the first subscription after each start. */
const MOST_INDEX_BYTES = heapLimitBytes() / 4;
/** What one search may take for the topics that the index has no room for, and what each topic takes besides its name. */
const MOST_SEARCH_BYTES = 16 << 20;
const TOPIC_BYTES = 64;
const FEWEST_STALE_MESSAGES = 256;

type Watcher = (message: Message, offset: number) => void;

export const topicOf = ({ routingKey }: Message): string => swapSeparators(routingKey.toString());

export function matcherOf(filter: string): (message: Message) => boolean {
  const pattern = patternOf(filter);
  return ({ keyBytes, keyStart, keyEnd }) => matches(pattern, keyBytes, keyStart, keyEnd);
}

/** Each topic's latest offset in one log. It is built at the first subscription, and catches up at each later one. */
export class RetainedIndex {
  /** Called with each message as the index catches up. */
  readonly watchers = new Set<Watcher>();
  readonly #topics = new TopicIndex(MOST_INDEX_BYTES);
  /** The messages that the index had no room for, and the deletions since the first of those. Each search reads them. */
  readonly #leftOut = new OffsetSet();
  readonly #log: Log;
  #end = 0;
  #messagesRead = 0;
  #reading: Promise<void> | undefined;

  constructor(log: Log) {
    this.#log = log;
  }

  get isCurrent(): boolean {
    return this.#end === this.#log.end;
  }

  /** The index does not hear when compaction removes an expired topic, so it is built again once most of what it read has gone. */
  get isStale(): boolean {
    const { retained, end } = this.#log;
    return this.#messagesRead > FEWEST_STALE_MESSAGES + 2 * retained.unacked.size(end);
  }

  /** Covers at least the messages that the log has now. */
  async catchUp(): Promise<void> {
    for (const { end } = this.#log; this.#end < end;)
      await (this.#reading ??= this.#read().finally(() => (this.#reading = undefined)));
  }

  /** The latest offset of each topic that matches. A topic with a message from `end` on may have an older offset, or none. */
  async search(filter: string, end: number): Promise<OffsetSet> {
    const found = new OffsetSet();
    await this.catchUp();
    await new Pacer(this.#log.store.context.clock).run(
      this.#topics.match(filter, (offset) => offset < end && found.add(offset)),
    );
    for (let from = this.#leftOut.next(0); from < end;)
      from = await this.#searchLeftOut(filter, from, end, found);
    return found;
  }

  /** Visits those of the offsets that the log still keeps. */
  visit(offsets: OffsetSet, from: number, end: number, visit: Parameters<typeof browse>[2]): Promise<void> {
    const next = (offset: number): number => {
      offset = offsets.next(offset);
      while (offset < end && !this.#log.keeps(offset)) offset = offsets.next(offset + 1);
      return offset;
    };
    return browseAmong(this.#log, { next }, from, end, visit);
  }

  /** Follows as many topics to `end` as it has room for. Returns the offset of the first other topic, or `end`. */
  async #searchLeftOut(filter: string, from: number, end: number, found: OffsetSet): Promise<number> {
    const [isMatch, latest] = [matcherOf(filter), new Map<string, number | undefined>()];
    let [rest, bytes] = [end, 0];
    await this.visit(this.#leftOut, from, end, (message, offset) => {
      if (!isMatch(message)) return true;
      const topic = topicOf(message);
      if (this.#topics.get(topic) !== undefined) return true;
      if (!latest.has(topic) && (bytes += TOPIC_BYTES + 2 * topic.length) > MOST_SEARCH_BYTES)
        rest = Math.min(rest, offset);
      else latest.set(topic, message.isTombstone ? undefined : offset);
      return true;
    });
    for (const offset of latest.values()) if (offset !== undefined) found.add(offset);
    return rest;
  }

  async #read(): Promise<void> {
    const { end, store } = this.#log;
    const hadRoom = this.#leftOut.size === 0;
    await browse(this.#log, this.#end, (message, offset) => {
      this.#messagesRead++;
      // An import can bind the stream to an exchange, whose publishers must not get past the topic permissions that way.
      if (!(message instanceof MqttMessage) || !message.hasOwnKey) return true;
      if (message.isTombstone) this.#topics.delete(topicOf(message));
      if (message.isTombstone ? this.#leftOut.size > 0 : !this.#topics.set(topicOf(message), offset))
        this.#leftOut.add(offset);
      for (const watcher of this.watchers) watcher(message, offset);
      return true;
    });
    this.#end = end;
    if (hadRoom && this.#leftOut.size > 0)
      store.context.logger.warn({}, 'the index of retained MQTT messages is full, so subscribing is slower');
  }
}
