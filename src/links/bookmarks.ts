import { isDeepStrictEqual } from 'node:util';
import type { Catalog } from '../broker/catalog.ts';
import { describeError } from '../support/errors.ts';
import type { Course } from './course.ts';
import type { LinkParts } from './links.ts';

/** How far a shovel has come. */
export interface Bookmark {
  /** In a stream: the next offset to read and, until there is one, when reading began. */
  offset?: number;
  startedAt?: number;
  /** For a shovel that ends: how many messages it has yet to move. */
  remaining?: number;
}

interface Entry {
  readonly source: string | undefined;
  readonly bookmark: Bookmark;
}

/** Bookmarks by link. They are in the topology, so that they outlive a restart and a move to another node. */
export class Bookmarks {
  readonly #parts: LinkParts;
  readonly #catalog: Catalog<Entry>;

  constructor(parts: LinkParts) {
    this.#parts = parts;
    this.#catalog = parts.broker.catalogs.open('link-bookmarks');
  }

  get ids(): Iterable<string> {
    return this.#catalog.items.keys();
  }

  read({ id, sourceIdentity }: Course): Bookmark {
    const entry = this.#catalog.get(id);
    return entry?.source === sourceIdentity ? { ...entry?.bookmark } : {};
  }

  async save(course: Course, bookmark: Bookmark): Promise<void> {
    if (isDeepStrictEqual(this.read(course), bookmark)) return;
    const entry = { source: course.sourceIdentity, bookmark: { ...bookmark } };
    await this.#write(() => this.#catalog.set(course.id, entry));
  }

  drop(id: string): Promise<void> {
    return this.#write(() => this.#catalog.delete(id));
  }

  /** A bookmark that is behind repeats messages but loses none, so the link goes on. */
  async #write(change: () => void): Promise<void> {
    const { broker } = this.#parts;
    await broker.cluster
      .edit(change)
      .catch((error: unknown) =>
        broker.logger.warn({ cause: describeError(error) }, "cannot save a link's bookmark"),
      );
  }
}
