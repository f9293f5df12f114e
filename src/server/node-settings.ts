import type { LiveSettings, LiveValues } from '../broker/live-settings.ts';
import { Semaphore } from '../support/async/semaphore.ts';
import type { ServerLog } from './server-log.ts';
import type { Settings } from './settings.ts';

type Apply = (values: LiveValues) => Promise<void>;

/** Holds the live settings. They outlast a run, so a node that joins its cluster afresh keeps the operator's changes. */
export class NodeSettings implements LiveSettings {
  current: LiveValues;
  readonly #log: ServerLog;
  readonly #changing = new Semaphore(1);
  #apply: Apply = async () => {};

  constructor({ logLevel, memoryLimit, diskFreeLimit }: Settings, log: ServerLog) {
    this.current = { logLevel, memoryLimit, diskFreeLimit, areListenersSuspended: false };
    this.#log = log;
  }

  /** `apply` brings a new run into line with the settings, now and at each change. */
  follow(apply: Apply): Promise<void> {
    this.#apply = apply;
    return this.change({});
  }

  change(changes: Partial<LiveValues>): Promise<void> {
    return this.#changing.run(async () => {
      if (changes.logLevel !== undefined) await this.#log.setLevel(changes.logLevel);
      const before = this.current;
      try {
        await this.#apply((this.current = { ...before, ...changes }));
      } catch (error) {
        // Another program may have taken a suspended port.
        await this.#apply(
          (this.current = { ...this.current, areListenersSuspended: before.areListenersSuspended }),
        );
        throw error;
      }
    });
  }
}
