import type { Job } from '../../../support/async/pacer.ts';

const NO_OFFSET = -1;
/** Roughly what a level and a map for its children take, besides the level's name. */
const LEVEL_BYTES = 256;

class Level {
  offset = NO_OFFSET;
  children: Map<string, Level> | undefined;
}

/** An offset for each topic, in a trie, so that a filter costs only the topics that it could match. */
export class TopicIndex {
  readonly #root = new Level();
  #freeBytes: number;

  constructor(mostBytes = Infinity) {
    this.#freeBytes = mostBytes;
  }

  get(topic: string): number | undefined {
    let level: Level | undefined = this.#root;
    for (const name of topic.split('/')) level = level?.children?.get(name);
    return level?.offset === NO_OFFSET ? undefined : level?.offset;
  }

  /** Returns false for a new topic for which there is no room. */
  set(topic: string, offset: number): boolean {
    if (this.#freeBytes <= 0 && this.get(topic) === undefined) return false;
    let level = this.#root;
    for (const name of topic.split('/')) {
      const children = (level.children ??= new Map<string, Level>());
      if (!children.has(name)) {
        children.set(name, new Level());
        this.#freeBytes -= LEVEL_BYTES + name.length;
      }
      level = children.get(name)!;
    }
    level.offset = offset;
    return true;
  }

  delete(topic: string): void {
    if (this.get(topic) === undefined) return;
    const names = topic.split('/');
    const path = [this.#root];
    for (const name of names) path.push(path.at(-1)!.children!.get(name)!);
    path.at(-1)!.offset = NO_OFFSET;
    for (
      let level;
      (level = path.pop()!) !== this.#root && level.offset === NO_OFFSET && !level.children?.size;
    ) {
      const name = names.pop()!;
      path.at(-1)!.children!.delete(name);
      this.#freeBytes += LEVEL_BYTES + name.length;
    }
  }

  /** Visits the offset of each topic that a valid filter matches. */
  *match(filter: string, visit: (offset: number) => void): Job {
    const names = filter.split('/');
    const open: [level: Level, depth: number][] = [[this.#root, 0]];
    for (let next; (next = open.pop()) !== undefined; yield 1) {
      const [level, depth] = next;
      const name = names.at(depth);
      if ((name === undefined || name === '#') && level.offset !== NO_OFFSET) visit(level.offset);
      if (name === undefined || level.children === undefined) continue;
      if (name !== '+' && name !== '#') {
        if (level.children.has(name)) open.push([level.children.get(name)!, depth + 1]);
        continue;
      }
      for (const [childName, child] of level.children) {
        if (level !== this.#root || !childName.startsWith('$'))
          open.push([child, name === '+' ? depth + 1 : depth]);
        yield 1;
      }
    }
  }
}
