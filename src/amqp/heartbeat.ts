import { FRAME_END, HEARTBEAT_FRAME } from '../wire/amqp/frames.ts';
import type { Outbox } from '../wire/outbox.ts';

const FRAME = Buffer.of(HEARTBEAT_FRAME, 0, 0, 0, 0, 0, 0, FRAME_END);
/** There are two ticks to an interval, and a peer may miss two intervals. */
const MOST_SILENT_TICKS = 4;

/** Sends heartbeats while a connection is idle, and notices a silent peer. It counts ticks, so a stall of the broker's own is not held against the peer. */
export class Heartbeat {
  readonly #timer: NodeJS.Timeout;
  #silentTicks = 0;

  /** While `isListening` is false the broker is not reading, so silence means nothing. */
  constructor(seconds: number, outbox: Outbox, isListening: () => boolean, onSilence: () => void) {
    this.#timer = setInterval(() => {
      if (!outbox.hasWritten) {
        outbox.write(FRAME);
        outbox.flush();
      }
      outbox.hasWritten = false;
      if (!isListening()) this.#silentTicks = 0;
      else if (++this.#silentTicks > MOST_SILENT_TICKS) onSilence();
    }, seconds * 500);
  }

  noteInput(): void {
    this.#silentTicks = 0;
  }

  stop(): void {
    clearInterval(this.#timer);
  }
}
