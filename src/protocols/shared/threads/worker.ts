// The program of an I/O thread. It knows sockets and TLS, and nothing of any protocol or of the broker.
import { type MessagePort, receiveMessageOnPort, workerData } from 'node:worker_threads';
import { dropIdleBuffers, LONGEST_IDLE_MS } from '../../../support/bytes/buffer-pool.ts';
import { collectGarbage } from '../../../support/collect-garbage.ts';
import { ServerTls } from '../server-tls.ts';
import type { TlsOutcome } from '../socket-like.ts';
import { type Rendezvous, receiveSockets } from './handover.ts';
import { Multiplexer } from './multiplexer.ts';
import { Relay } from './relay.ts';

const FEWEST_BYTES_WORTH_COLLECTING = 1 << 20;

export interface WorkerData {
  readonly fromMain: SharedArrayBuffer;
  readonly toMain: SharedArrayBuffer;
  readonly rendezvous: Rendezvous;
  /** New TLS options come here before the first socket that needs them, and each `TlsNote` goes back. */
  readonly notes: MessagePort;
}

export interface TlsNote {
  readonly id: number;
  readonly outcome: TlsOutcome;
}

const { fromMain, toMain, rendezvous, notes } = workerData as WorkerData;
let tls: ServerTls | undefined;
const multiplexer = new Multiplexer(fromMain, toMain, (stream) => (stream.handler = new Relay(stream)));

receiveSockets(rendezvous, (id, security, handle) => {
  const relay = multiplexer.stream(id).handler as Relay;
  for (let note; (note = receiveMessageOnPort(notes));) tls = new ServerTls(note.message);
  const socketTls = security === 'mutual-tls' ? tls!.withRequiredCertificate() : tls;
  relay.adopt(handle, security === 'plain' ? undefined : socketTls, (outcome) =>
    notes.postMessage({ id, outcome } satisfies TlsNote),
  );
});

// The memory alarm counts this thread's buffers too, but the main thread cannot free them.
setInterval(
  () => dropIdleBuffers() >= FEWEST_BYTES_WORTH_COLLECTING && collectGarbage(),
  LONGEST_IDLE_MS,
).unref();
