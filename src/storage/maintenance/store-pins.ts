/** What a store must not free for now, because a backup is reading it or a restore is writing it. Checkpoints go on. */
export class StorePins {
  readonly #onUnpinned: () => void;
  readonly #ofJournal = new Set<object>();
  readonly #ofSegments = new Set<ReadonlySet<string>>();

  constructor(onUnpinned: () => void) {
    this.#onUnpinned = onUnpinned;
  }

  get isJournalPinned(): boolean {
    return this.#ofJournal.size > 0;
  }

  get isEmpty(): boolean {
    return this.#ofJournal.size + this.#ofSegments.size === 0;
  }

  hasSegment(name: string): boolean {
    return [...this.#ofSegments].some((names) => names.has(name));
  }

  /** Keeps the journal from being trimmed. Returns a function that unpins it. */
  pinJournal(): () => void {
    return this.#pin(this.#ofJournal, {});
  }

  /** Names may be added to the set later. Returns a function that unpins them all. */
  pinSegments(names: ReadonlySet<string>): () => void {
    return this.#pin(this.#ofSegments, names);
  }

  #pin<Pin>(pins: Set<Pin>, pin: Pin): () => void {
    pins.add(pin);
    return () => {
      if (pins.delete(pin)) this.#onUnpinned();
    };
  }
}
