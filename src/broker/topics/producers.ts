import { RefusedError } from '../../support/errors.ts';

export const ACCESS_MODES = ['Shared', 'Exclusive', 'WaitForExclusive', 'ExclusiveWithFencing'] as const;

/** A producer that asks to be admitted. */
export interface ProducerRequest {
  readonly name: string;
  readonly accessMode: (typeof ACCESS_MODES)[number];
  /** A producer whose name the broker chose may replace a namesake that has reconnected less often. */
  readonly reconnections: number;
  readonly isNamedByUser: boolean;
  /** The topic's epoch when this producer last had exclusive access. */
  readonly topicEpoch: number | undefined;
}

export interface Producer extends ProducerRequest {
  /** Lets the producer send. An exclusive producer is given the topic's epoch. */
  admit(topicEpoch: number | undefined): void;
  /** Closes the producer, whether it was admitted or still waiting. */
  oust(reason: RefusedError): void;
}

/** Where a topic's epoch is kept. The epoch rises whenever another producer gets exclusive access. */
export interface EpochStore {
  get(): number | undefined;
  set(epoch: number): void;
}

/** A topic's producers, admitted by their access modes. */
export class Producers {
  readonly #epoch: EpochStore;
  readonly #active = new Map<string, Producer>();
  readonly #waiting = new Set<Producer>();
  readonly #postponed = new Set<Producer>();

  constructor(epoch: EpochStore) {
    this.#epoch = epoch;
  }

  get active(): Producer[] {
    return [...this.#active.values()];
  }

  get waitingCount(): number {
    return this.#waiting.size + this.#postponed.size;
  }

  /** Throws if `add` would turn the producer away. Changes nothing. */
  check(producer: ProducerRequest): void {
    const { name, accessMode } = producer;
    const namesake = accessMode === 'ExclusiveWithFencing' ? undefined : this.#active.get(name);
    if (namesake !== undefined && !isLaterSelf(producer, namesake)) throw nameInUse(name);
    const other = this.#firstActiveBut(namesake);
    if (accessMode === 'Shared') {
      if (other !== undefined && (other.accessMode !== 'Shared' || this.#waiting.size > 0))
        throw new RefusedError('in-use', 'Topic has an existing exclusive producer, or one is waiting');
    } else if (other !== undefined && accessMode === 'WaitForExclusive') return;
    else if (this.#isOutdated(producer)) throw fenced();
    else if (other !== undefined && accessMode === 'Exclusive')
      throw new RefusedError(
        'fenced',
        `Topic has ${other.accessMode === 'Shared' ? 'existing shared producers' : 'an existing exclusive producer'}: '${other.name}'`,
      );
  }

  /** Returns true if the producer is admitted and false if it must wait. Throws if it is refused. */
  add(producer: Producer): boolean {
    this.check(producer);
    const earlierSelf = this.#active.get(producer.name);
    if (producer.accessMode === 'ExclusiveWithFencing') this.oustAll(fenced());
    else if (earlierSelf !== undefined) {
      this.#active.delete(producer.name);
      earlierSelf.oust(nameInUse(producer.name));
      // Removing the namesake may have admitted a producer that was waiting.
      this.check(producer);
    }
    if (producer.accessMode === 'WaitForExclusive' && this.#active.size > 0) {
      this.#waiting.add(producer);
      return false;
    }
    this.#admit(producer);
    return true;
  }

  /** Like `add`, once `ready` has resolved. The producer waits until then, and is ousted if it is refused then. */
  addAfter(producer: Producer, ready: Promise<void>): false {
    this.check(producer);
    this.#postponed.add(producer);
    ready
      .then(() => this.#postponed.delete(producer) && this.add(producer))
      .catch((error: unknown) => producer.oust(error as RefusedError));
    return false;
  }

  remove(producer: Producer): void {
    this.#postponed.delete(producer);
    this.#waiting.delete(producer);
    if (this.#active.get(producer.name) === producer) this.#active.delete(producer.name);
    for (const next of this.#waiting) {
      if (this.#active.size > 0) return;
      this.#waiting.delete(next);
      if (this.#isOutdated(next)) next.oust(fenced());
      else this.#admit(next);
    }
  }

  oustAll(reason: RefusedError): void {
    const all = [...this.#postponed, ...this.#waiting, ...this.#active.values()];
    this.#postponed.clear();
    this.#waiting.clear();
    this.#active.clear();
    for (const producer of all) producer.oust(reason);
  }

  #firstActiveBut(excluded: Producer | undefined): Producer | undefined {
    for (const producer of this.#active.values()) if (producer !== excluded) return producer;
    return undefined;
  }

  #isOutdated({ topicEpoch }: ProducerRequest): boolean {
    return topicEpoch !== undefined && topicEpoch < (this.#epoch.get() ?? -1);
  }

  #admit(producer: Producer): void {
    this.#active.set(producer.name, producer);
    if (producer.accessMode === 'Shared') return producer.admit(undefined);
    const epoch = producer.topicEpoch ?? (this.#epoch.get() ?? -1) + 1;
    this.#epoch.set(epoch);
    producer.admit(epoch);
  }
}

function isLaterSelf(producer: ProducerRequest, namesake: ProducerRequest): boolean {
  return (
    !producer.isNamedByUser && !namesake.isNamedByUser && producer.reconnections > namesake.reconnections
  );
}

function nameInUse(name: string): RefusedError {
  return new RefusedError('in-use', `Producer with name '${name}' is already connected to topic`);
}

function fenced(): RefusedError {
  return new RefusedError('fenced', 'another producer has taken the topic for itself');
}
