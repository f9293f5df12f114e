import { readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describeError, hasErrorCode } from '../support/errors.ts';
import type { Logger } from '../support/logger.ts';

export const CLOCK_FILE = 'clock';

/** The broker's time and the machine's, at one instant when the broker's was behind. */
export interface ClockReading {
  readonly time: number;
  readonly wall: number;
}

/**
 * Keeps a reading in the data directory. Writes are synchronous, so that the reading is on disk before any message that
 * depends on it; they happen only when the machine's clock is set. A failure costs accuracy, and stops nothing.
 */
export class ClockFile {
  readonly #path: string;
  readonly #logger: Logger;

  constructor(directory: string, logger: Logger) {
    this.#path = join(directory, CLOCK_FILE);
    this.#logger = logger;
  }

  read(): ClockReading | undefined {
    try {
      const { time, wall } = JSON.parse(readFileSync(this.#path, 'utf8')) as ClockReading;
      if (!Number.isFinite(time) || !Number.isFinite(wall)) throw new Error('it is damaged');
      return { time, wall };
    } catch (error) {
      if (!hasErrorCode(error, 'ENOENT', 'ENOTDIR')) this.#warn(error);
      return undefined;
    }
  }

  /** Pass no reading when the broker's time agrees with the machine's. */
  write(reading: ClockReading | undefined): void {
    try {
      if (reading === undefined) return rmSync(this.#path, { force: true });
      writeFileSync(`${this.#path}.new`, JSON.stringify(reading), { flush: true, mode: 0o600 });
      renameSync(`${this.#path}.new`, this.#path);
    } catch (error) {
      this.#warn(error);
    }
  }

  #warn(error: unknown): void {
    this.#logger.warn({ file: this.#path, cause: describeError(error) }, "cannot keep the broker's time");
  }
}
