/** Counts messages up to a known total. */
export class Progress {
  readonly total: number;
  readonly done: Promise<void>;
  count = 0;
  readonly #what: string;
  #finish = (): void => {};

  /** `what` completes "3 of 5 messages were …". */
  constructor(total: number, what: string) {
    this.total = total;
    this.#what = what;
    this.done = new Promise((resolve) => (this.#finish = resolve));
    this.add(0);
  }

  add(count: number): void {
    this.count += count;
    if (this.count === this.total) this.#finish();
  }

  toString(): string {
    return `${this.count} of ${this.total} messages were ${this.#what}`;
  }
}
