const MOST_SILENT_INTERVALS = 2;

export interface HeartbeatOptions {
  readonly seconds: number;
  /** By default there are two ticks to an interval. */
  readonly tickMs?: number | undefined;
  /** Called at each tick, to send the protocol's heartbeat or ping. */
  beat(isPeerSilent: boolean): void;
  /** False while this end is not reading, when silence means nothing. */
  isListening(): boolean;
  onSilence(): void;
}

/** Notices a peer that has gone. Silence is counted in ticks, so a stall at this end is not held against the peer. */
export class Heartbeat {
  readonly #timer: NodeJS.Timeout;
  #silentTicks = 0;

  constructor(options: HeartbeatOptions) {
    const { seconds, tickMs = seconds * 500 } = options;
    const mostSilentTicks = (MOST_SILENT_INTERVALS * seconds * 1000) / tickMs;
    this.#timer = setInterval(() => {
      options.beat(this.#silentTicks > 0);
      if (!options.isListening()) this.#silentTicks = 0;
      else if (++this.#silentTicks > mostSilentTicks) options.onSilence();
    }, tickMs);
  }

  noteInput(): void {
    this.#silentTicks = 0;
  }

  stop(): void {
    clearInterval(this.#timer);
  }
}
