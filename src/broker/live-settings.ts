// The settings of one node that an operator can change during an incident. A change lasts until the process ends.
import type { LogLevel } from '../support/logger.ts';

export interface LiveValues {
  readonly logLevel: LogLevel;
  readonly memoryLimit: number;
  readonly diskFreeLimit: number;
  /** Whether the node takes no new clients. The HTTP API goes on. */
  readonly areListenersSuspended: boolean;
}

export interface LiveSettings {
  readonly current: LiveValues;
  /** Resolves once the changes are in force. */
  change(changes: Partial<LiveValues>): Promise<void>;
}
