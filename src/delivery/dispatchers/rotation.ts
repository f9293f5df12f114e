import type { Consumer } from '../consumer.ts';

/** Consumers in line: by priority, and among equals in order of arrival. */
export class ConsumerLine {
  readonly #consumers: Consumer[] = [];

  get all(): readonly Consumer[] {
    return this.#consumers;
  }

  get first(): Consumer | undefined {
    return this.#consumers.length === 0 ? undefined : this.#consumers[0];
  }

  add(consumer: Consumer, byPriority = true): void {
    const consumers = this.#consumers;
    let place = consumers.length;
    while (byPriority && place > 0 && consumers[place - 1].priority < consumer.priority) place--;
    if (place === consumers.length) consumers.push(consumer);
    else consumers.splice(place, 0, consumer);
  }

  /** Returns whether it was in line. */
  remove(consumer: Consumer): boolean {
    const place = this.#consumers.indexOf(consumer);
    if (place === 0) this.#consumers.shift();
    else if (place > 0) this.#consumers.splice(place, 1);
    return place >= 0;
  }

  moveBehindEquals(consumer: Consumer): void {
    if (this.#consumers.length > 1 && this.remove(consumer)) this.add(consumer);
  }
}

/** Consumers taking turns. One that cannot use its turn rests until woken, so a thousand busy ones cost nothing. */
export class Rotation {
  readonly #line = new ConsumerLine();
  readonly #canServe: (consumer: Consumer) => boolean;

  constructor(canServe: (consumer: Consumer) => boolean) {
    this.#canServe = canServe;
  }

  join(consumer: Consumer): void {
    consumer.isResting = false;
    consumer.isActive = true;
    this.#line.add(consumer);
  }

  leave(consumer: Consumer): void {
    consumer.isResting = false;
    this.#line.remove(consumer);
  }

  wake(consumer: Consumer): void {
    if (consumer.isResting) this.join(consumer);
  }

  next(): Consumer | undefined {
    for (let consumer = this.#line.first; consumer !== undefined; consumer = this.#line.first) {
      if (this.#canServe(consumer)) return consumer;
      this.#line.remove(consumer);
      consumer.isResting = true;
    }
    return undefined;
  }

  endTurn(consumer: Consumer): void {
    this.#line.moveBehindEquals(consumer);
  }
}
