import type { Message } from '../message/message.ts';
import { BytesMap } from '../support/bytes-map.ts';
import { type Binding, BindingGroup, type Matcher } from './matcher.ts';
import type { Route, RouteTable } from './route.ts';

const DOT = 0x2e;

class Node {
  /** Reached by `#`, so it also takes any further word. */
  readonly repeats: boolean;
  words: BytesMap<Node> | undefined;
  star: Node | undefined;
  hash: Node | undefined;
  group: BindingGroup | undefined;
  /** The last step of a match that reached it. */
  reachedAt = 0;

  constructor(repeats: boolean) {
    this.repeats = repeats;
  }

  get isEmpty(): boolean {
    return (this.words ?? this.star ?? this.hash ?? this.group) === undefined;
  }

  childFor(word: string): Node {
    if (word === '*') return (this.star ??= new Node(false));
    if (word === '#') return (this.hash ??= new Node(true));
    this.words ??= new BytesMap();
    return this.words.get(word) ?? this.words.add(word, new Node(false));
  }

  removeChild(word: string): void {
    if (word === '*') this.star = undefined;
    else if (word === '#') this.hash = undefined;
    else this.words?.delete(word);
    if (this.words?.size === 0) this.words = undefined;
  }
}

/** A trie of patterns. A match follows all possible paths at once, word by word, so no pattern makes it backtrack. */
export class TopicMatcher implements Matcher {
  readonly #routes: RouteTable;
  readonly #root = new Node(false);

  // Scratch space for `match`.
  #step = 0;
  #reached: Node[] = [];
  #reachedCount = 0;
  #previous: Node[] = [];
  #matched: Route[] = [];

  constructor(routes: RouteTable) {
    this.#routes = routes;
  }

  add(binding: Binding): void {
    const node = wordsOf(binding.key).reduce((parent, word) => parent.childFor(word), this.#root);
    (node.group ??= new BindingGroup(this.#routes)).add(binding);
  }

  remove(binding: Binding): void {
    const words = wordsOf(binding.key);
    const path = [this.#root];
    for (const word of words) path.push(path[path.length - 1].childFor(word));
    const leaf = path[words.length];
    leaf.group?.remove(binding);
    if (leaf.group?.isEmpty) leaf.group = undefined;
    for (let depth = words.length; depth > 0 && path[depth].isEmpty; depth--)
      path[depth - 1].removeChild(words[depth - 1]);
    this.#reached = [];
    this.#previous = [];
    this.#matched = [];
  }

  match(_message: Message, key: Buffer, start: number, end: number): Route {
    this.#beginStep();
    this.#reach(this.#root);
    // The empty key has no words; any other has one more than it has dots.
    for (let wordStart = start < end ? start : end + 1; wordStart <= end && this.#reachedCount > 0;) {
      let wordEnd = wordStart;
      while (wordEnd < end && key[wordEnd] !== DOT) wordEnd++;
      const count = this.#beginStep();
      for (let i = 0; i < count; i++) {
        const node = this.#previous[i];
        if (node.repeats) this.#reach(node);
        this.#reach(node.star);
        this.#reach(node.words?.find(key, wordStart, wordEnd));
      }
      wordStart = wordEnd + 1;
    }
    let matches = 0;
    for (let i = 0; i < this.#reachedCount; i++) {
      const { group } = this.#reached[i];
      if (group !== undefined) this.#matched[matches++] = group.route;
    }
    return this.#routes.union(this.#matched, matches);
  }

  /** Moves the reached nodes to `#previous`, and returns how many they are. */
  #beginStep(): number {
    const count = this.#reachedCount;
    const reached = this.#reached;
    this.#reached = this.#previous;
    this.#previous = reached;
    this.#reachedCount = 0;
    this.#step++;
    return count;
  }

  /** A `#` may stand for no word, so reaching a node reaches its `#` child too. */
  #reach(node: Node | undefined): void {
    for (; node !== undefined && node.reachedAt !== this.#step; node = node.hash) {
      node.reachedAt = this.#step;
      this.#reached[this.#reachedCount++] = node;
    }
  }
}

function wordsOf(pattern: string): string[] {
  return pattern === '' ? [] : pattern.split('.');
}
