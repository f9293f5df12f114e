/** Tells publishers that are tied to a queue by name when that queue has been deleted. */
export class RemovalWatches {
  readonly #byName = new Map<string, Set<() => void>>();

  /** `onRemoved` is called at most once. The result ends the watch. */
  watch(name: string, onRemoved: () => void): () => void {
    const watchers = this.#byName.get(name) ?? new Set();
    this.#byName.set(name, watchers.add(onRemoved));
    return () => {
      watchers.delete(onRemoved);
      if (watchers.size === 0 && this.#byName.get(name) === watchers) this.#byName.delete(name);
    };
  }

  noteRemoved(name: string): void {
    const watchers = this.#byName.get(name);
    this.#byName.delete(name);
    for (const onRemoved of watchers ?? []) onRemoved();
  }
}
