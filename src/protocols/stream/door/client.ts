import type { Right } from '../../../broker/access/permissions.ts';
import type { Broker } from '../../../broker/broker.ts';
import { requestOperation } from '../../../broker/events/actions.ts';
import type { Queue } from '../../../broker/queues/queue.ts';
import { StreamQueue } from '../../../broker/queues/stream-queue.ts';
import type { Session } from '../../../broker/session.ts';
import { Receipt } from '../../../storage/log/destination.ts';
import { MovedError, preconditionFailed, RefusedError } from '../../../support/errors.ts';
import type { ClientConnection } from '../../shared/client-connection.ts';
import { ConfirmQueue } from '../../shared/confirm-queue.ts';
import type { Outbox } from '../../shared/outbox.ts';
import { Code, FrameWriter, Key } from '../codec/frames.ts';
import { codeOf, isRefusal } from './errors.ts';

const LONGEST_REFERENCE = 256;

/** What a connection's publishers and subscriptions share: what the client may do, and how to answer it. */
export class Client {
  readonly connection: ClientConnection;
  readonly broker: Broker;
  readonly outbox: Outbox;
  readonly session: Session;
  readonly frameMax: number;
  deliverVersion = 1;
  /** The size of the chunks that wait for a credit, in all the client's subscriptions. */
  waitingBytes = 0;
  /** Covers what must be durable before the `ordered` frames are sent. */
  readonly receipt = new Receipt();
  /** Confirms, and the frames that must not overtake them, since a client may reuse a publisher's id after those. */
  ordered = new FrameWriter();
  #onOrderedSent: (() => void)[] = [];
  readonly #confirms: ConfirmQueue;
  /** For each stream, what ends the client's publishers and subscriptions there. */
  readonly #uses = new Map<StreamQueue, Set<() => void>>();

  constructor(connection: ClientConnection, session: Session, frameMax: number) {
    this.connection = connection;
    this.broker = connection.broker;
    this.outbox = connection.transport.outbox;
    this.session = session;
    this.frameMax = frameMax;
    this.#confirms = new ConfirmQueue(this.outbox, connection.fail);
  }

  /** A stream on any node. Without `right`, any right to the stream is enough. */
  stream(name: string, right?: Right): Queue {
    try {
      const queue = this.session.queue(name, right);
      if (queue.type === 'stream') return queue;
    } catch (error) {
      // Only an exclusive queue is locked, and a stream is never exclusive.
      if (!(error instanceof RefusedError && error.refusal === 'locked')) throw error;
    }
    throw new RefusedError('not-found', `${this.session.vhost.describe('queue', name)} is not a stream`);
  }

  /** Publishers and subscriptions belong on the stream's own node, which the client finds in the metadata. */
  streamHere(name: string, right: Right): StreamQueue {
    const queue = this.stream(name, right);
    if (queue instanceof StreamQueue) return queue;
    throw new MovedError(queue.description);
  }

  /** Calls `end` if the stream is deleted or moves, or if the user loses the right. The result ends the watch. */
  use(stream: StreamQueue, right: Right, end: () => void): () => void {
    const lose = (): void => this.lose(stream);
    const releaseGrant = this.session.rights.hold(() => this.stream(stream.name, right), lose);
    const uses = this.#uses.get(stream) ?? new Set();
    this.#uses.set(stream, uses.add(end));
    stream.closeListeners.add(lose);
    return () => {
      releaseGrant();
      stream.closeListeners.delete(lose);
      if (uses.delete(end) && uses.size === 0) this.#uses.delete(stream);
    };
  }

  /** Tells the client to look the stream up again. The client then forgets all its uses of the stream, so they all end. */
  lose(stream: StreamQueue): void {
    const uses = this.#uses.get(stream);
    if (uses === undefined) return;
    for (const end of uses) end();
    this.ordered.begin(Key.metadataUpdate).u16(Code.streamNotAvailable).string(stream.name).end();
    this.flushOrdered();
  }

  send(frames: FrameWriter): void {
    if (!this.connection.hasBegunClosing) this.outbox.write(frames.view());
  }

  /** The code for a refused request. Answers have no room for a cause, so the cause is logged. Rethrows any other error. */
  refusalCode(request: string, error: unknown): number {
    if (!isRefusal(error)) throw error;
    const code = codeOf(error);
    this.session.events.recordRefusal(requestOperation(request), error);
    if (code === Code.accessRefused || code === Code.preconditionFailed)
      this.connection.logger.warn(
        { request, cause: error.message },
        'refusing a request of the stream protocol',
      );
    return code;
  }

  /** The task runs when the `ordered` frames that have been written so far are sent. */
  afterOrdered(task: () => void): void {
    this.#onOrderedSent.push(task);
  }

  flushOrdered(): void {
    if (this.ordered.length === 0) return;
    const [frames, tasks] = [this.ordered, this.#onOrderedSent];
    this.ordered = new FrameWriter();
    this.#onOrderedSent = [];
    this.#confirms.add(this.receipt, () => {
      this.send(frames);
      for (const task of tasks) task();
    });
  }

  release(): void {
    this.#confirms.clear();
    for (const uses of this.#uses.values()) for (const end of uses) end();
  }
}

/** For the name of a publisher, of a stored offset or of a group of consumers. */
export function checkReference(reference: string): void {
  // The broker's own notes on a log have names that begin with U+0001.
  if (reference !== '' && reference.length <= LONGEST_REFERENCE && !reference.startsWith('\x01')) return;
  throw preconditionFailed(
    `a reference must have 1 to ${LONGEST_REFERENCE} characters, and not begin with U+0001`,
  );
}
