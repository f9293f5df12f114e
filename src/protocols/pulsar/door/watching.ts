// Watches on the list of topics, by which a pattern consumer hears of a new topic at once.
import type { TopicName } from '../../../broker/topics/topic-name.ts';
import type { TopicWatch } from '../../../broker/topics/topic-watches.ts';
import type { Topics } from '../../../broker/topics/topics.ts';
import { Pacer } from '../../../support/async/pacer.ts';
import { Wakeup } from '../../../support/clock.ts';
import { Pattern } from '../../../support/pattern.ts';
import { vhostOfNamespace } from '../../../support/pulsar-names.ts';
import type { CommandBody, NewBody } from '../codec/commands.ts';
import type { Client } from './client.ts';
import { unsupported } from './errors.ts';

const MOST_WATCHES = 100;
/** How long after hearing of a topic a client may take to subscribe. Java's retries a failure after 10 seconds. */
const ANNOUNCEMENT_MS = 30_000;
/** Clients compare the hash with that of their own list. An empty hash never matches, so they take the list as given. */
const NO_HASH = '';
const SCHEME = 'persistent://';

/** A connection's watches. */
export class Watching {
  readonly #client: Client;
  readonly #watches = new Map<number, Watch>();

  constructor(client: Client) {
    this.#client = client;
  }

  /** Asking again under the same id replaces the watch. */
  async watch(request: CommandBody<'watchTopics'>): Promise<NewBody<'watchTopicsAnswer'>> {
    const { watcherId, namespace, pattern } = request;
    const client = this.#client;
    const id = watcherId.toNumber();
    if (this.#watches.size >= MOST_WATCHES && !this.#watches.has(id))
      throw unsupported(`over ${MOST_WATCHES} watches of the list of topics on a connection`);
    const [vhost, compiled] = [vhostOfNamespace(namespace), compile(pattern)];
    await client.makeOnFirstUse(vhost);
    if (client.connection.hasBegunClosing) return {};
    const { topics } = (await client.admittedSession(vhost)).vhost;
    if (client.connection.hasBegunClosing) return {};
    const watch = new Watch(client, id, topics, compiled);
    this.#watches.get(id)?.close();
    this.#watches.set(id, watch);
    return { watcherId, topics: await watch.start(), hash: NO_HASH };
  }

  unwatch({ watcherId }: CommandBody<'unwatchTopics'>): void {
    this.#watches.get(watcherId.toNumber())?.close();
    this.#watches.delete(watcherId.toNumber());
  }

  wakeAll(): void {
    for (const watch of this.#watches.values()) watch.wake();
  }

  close(): void {
    for (const watch of this.#watches.values()) watch.close();
  }
}

class Watch implements TopicWatch {
  readonly user: string;
  readonly #client: Client;
  readonly #id: number;
  readonly #topics: Topics;
  readonly #pattern: Pattern;
  readonly #wakeup: Wakeup;
  /** Changes that have not been sent, by stream. A topic that was deleted and made again is in both maps. */
  readonly #added = new Map<string, TopicName>();
  readonly #deleted = new Map<string, TopicName>();
  /** When each recent topic was announced, by stream, oldest first. */
  readonly #announced = new Map<string, number>();
  /** A list is being prepared, which later changes must not overtake. */
  #isBusy = true;

  constructor(client: Client, id: number, topics: Topics, pattern: Pattern) {
    this.user = client.connection.principal.id;
    this.#client = client;
    this.#id = id;
    this.#topics = topics;
    this.#pattern = pattern;
    this.#wakeup = new Wakeup(
      client.broker.clock,
      () => void this.#sendChanges().catch(client.connection.fail),
    );
  }

  /** Resolves with the topics that match so far. Changes follow in a later turn. */
  async start(): Promise<string[]> {
    const topics = this.#topics;
    topics.watches.all.add(this);
    const matching = await this.#matching(topics.list().filter(({ isPersistent }) => isPersistent));
    this.#isBusy = false;
    this.wake();
    return matching.map(String);
  }

  noteAdded(name: TopicName): void {
    this.#added.set(name.stream, name);
    this.wake();
  }

  noteDeleted(name: TopicName): void {
    if (!this.#added.delete(name.stream)) this.#deleted.set(name.stream, name);
    this.wake();
  }

  hasAnnounced(stream: string): boolean {
    return this.#client.broker.clock.now() < (this.#announced.get(stream) ?? -Infinity) + ANNOUNCEMENT_MS;
  }

  wake(): void {
    if (this.#added.size + this.#deleted.size > 0) this.#wakeup.soon();
  }

  close(): void {
    this.#wakeup.stop();
    this.#topics.watches.all.delete(this);
  }

  /** For a client that does not read, changes wait here, where a deletion cancels an addition. */
  async #sendChanges(): Promise<void> {
    if (this.#isBusy || !this.#client.outbox.hasRoom()) return;
    this.#isBusy = true;
    const changes = [[...this.#added.values()], [...this.#deleted.values()]];
    this.#added.clear();
    this.#deleted.clear();
    const [added, deleted] = await Promise.all(changes.map((names) => this.#matching(names)));
    if (added.length + deleted.length > 0) {
      // The client may subscribe through any node.
      await this.#client.broker.cluster.synced();
      if (!this.#topics.watches.all.has(this)) return;
      this.#noteAnnounced(added);
      const lists = { added: added.map(String), deleted: deleted.map(String) };
      this.#client.send('topicsChanged', { watcherId: this.#id, ...lists, hash: NO_HASH });
    }
    this.#isBusy = false;
    this.wake();
  }

  #noteAnnounced(names: readonly TopicName[]): void {
    for (const stream of this.#announced.keys()) {
      if (this.hasAnnounced(stream)) break;
      this.#announced.delete(stream);
    }
    for (const { stream } of names) {
      this.#announced.delete(stream);
      this.#announced.set(stream, this.#client.broker.clock.now());
    }
  }

  /** A partition matches if its topic does. */
  async #matching(names: readonly TopicName[]): Promise<TopicName[]> {
    const pacer = new Pacer(this.#client.broker.clock);
    const matching: TopicName[] = [];
    for (const name of names) {
      const text = name.whole.toString().slice(SCHEME.length);
      if (this.#pattern.test(text)) matching.push(name);
      if (pacer.step(this.#pattern.size * text.length)) await pacer.pause();
    }
    return matching;
  }
}

/** A pattern is Java's, and must match the whole of TENANT/NAMESPACE/TOPIC. */
function compile(source: string): Pattern {
  const [, flags = '', body] = /^(\(\?i\))?(.*)$/s.exec(source.replace(/(?:non-)?persistent:\/\//, ''))!;
  const unquoted = body.replaceAll(/\\Q(.*?)(?:\\E|$)|\\./gs, (escape, quoted?: string) =>
    quoted === undefined ? escape : quoted.replaceAll(/\W/g, '\\$&'),
  );
  return new Pattern(`${flags}^(?:${unquoted})$`);
}
