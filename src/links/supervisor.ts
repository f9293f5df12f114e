import type { LinkStatus } from '../broker/link-status.ts';
import { parameterKey } from '../broker/policies/federation.ts';
import { Bookmarks } from './bookmarks.ts';
import type { Course } from './course.ts';
import { Leftovers } from './leftovers.ts';
import { Link } from './link.ts';
import type { LinkParts } from './links.ts';
import { Wanted } from './wanted.ts';

/** On one node. Each has two connections. */
export const MOST_LINKS = 10_000;

/** Keeps the links that run here the same as those that ought to. */
export class Supervisor {
  readonly #parts: LinkParts;
  readonly #wanted: Wanted;
  readonly #bookmarks: Bookmarks;
  readonly #leftovers: Leftovers;
  readonly #links = new Map<string, Link>();
  /** What is still being done for links that have gone. A link with the same id waits for it. */
  readonly #leaving = new Map<string, Promise<unknown>>();
  readonly #overLimit = new Set<string>();

  constructor(parts: LinkParts) {
    this.#parts = parts;
    this.#wanted = new Wanted(parts.broker);
    this.#bookmarks = new Bookmarks(parts);
    this.#leftovers = new Leftovers(parts);
  }

  list(): LinkStatus[] {
    return Array.from(this.#links.values(), ({ status }) => status);
  }

  restart(id: string): void {
    const link = this.#links.get(id);
    if (link === undefined) return;
    this.#stop(link);
    this.#start(link.course);
  }

  /** It can be called at any time, and does nothing if nothing has changed. */
  reconcile(): void {
    const wanted = new Map(Array.from(this.#wanted.all(), (course) => [course.id, course]));
    for (const [id, link] of this.#links) {
      const course = wanted.get(id);
      const isSame = course?.basis.every((part, index) => part === link.course.basis[index]);
      const canStartNow = this.#overLimit.has(id) && this.#hasRoom;
      if (isSame && this.#runsHere(link.course) && !canStartNow) continue;
      this.#stop(link);
    }
    this.#leftovers.review(wanted, (id) => this.#leaving.get(id));
    for (const [id, course] of wanted)
      if (!this.#links.has(id) && this.#runsHere(course)) this.#start(course);
    for (const id of this.#bookmarks.ids) if (!wanted.has(id) && !this.#leaving.has(id)) this.#forget(id);
  }

  async close(): Promise<void> {
    for (const link of this.#links.values()) this.#stop(link);
    await Promise.all([...this.#leaving.values(), this.#leftovers.close()]);
  }

  get #hasRoom(): boolean {
    return this.#links.size - this.#overLimit.size < MOST_LINKS;
  }

  /** A federated queue's link reads the queue's consumers, so it runs where they are counted. */
  #runsHere({ id, vhost, kind, destination: { queue } }: Course): boolean {
    const { cluster, vhosts } = this.#parts.broker;
    if (kind === 'shovel' || queue === undefined) return cluster.chooseNode(id) === cluster.node;
    return vhosts.get(vhost)?.queues.get(queue)?.isHere === true;
  }

  #start(course: Course): void {
    const { id } = course;
    let turn = this.#leaving.get(id) ?? Promise.resolve();
    if (!this.#hasRoom) {
      this.#overLimit.add(id);
      turn = Promise.reject(new Error(`this node has reached its limit of ${MOST_LINKS} links`));
    }
    this.#links.set(id, new Link(course, this.#parts, this.#bookmarks, this.#leftovers, turn));
  }

  #stop(link: Link): void {
    const { id, vhost, name } = link.course;
    this.#links.delete(id);
    this.#overLimit.delete(id);
    const stopped = link.stop();
    this.#leave(id, () => stopped);
    // Now, and not once it has stopped, or a new shovel with the same name would find the bookmark.
    const isDeleted =
      this.#parts.broker.vhosts.get(vhost)?.parameters.get(parameterKey('shovel', name)) === undefined;
    if (link.course.kind === 'shovel' && isDeleted) this.#forget(id);
  }

  #forget(id: string): void {
    this.#leave(id, () => this.#bookmarks.drop(id));
  }

  #leave(id: string, step: () => Promise<unknown>): void {
    const left = (this.#leaving.get(id) ?? Promise.resolve()).then(step).finally(() => {
      if (this.#leaving.get(id) === left) this.#leaving.delete(id);
    });
    this.#leaving.set(id, left);
  }
}
