import type { Answerer, Call } from '../../broker/cluster/node-requests.ts';
import { Deferred } from '../../support/async/deferred.ts';
import { ByteReader } from '../../support/bytes/byte-reader.ts';
import { ByteWriter } from '../../support/bytes/byte-writer.ts';
import { NO_BYTES } from '../../support/bytes/bytes.ts';
import { type Clock, Wakeup } from '../../support/clock.ts';
import { describeError, EjectedError, MovedError, type Refusal, RefusedError } from '../../support/errors.ts';
import { CallCodec } from './call-codec.ts';
import { ReliableChannel } from './reliable-channel.ts';

/** Frames are sent once they reach this size, so that the other node can start on them while more are being written. */
const MESSAGE_BYTES = 64 << 10;

const Frame = { request: 0, part: 1, answer: 2, failure: 3 } as const;
type Frame = (typeof Frame)[keyof typeof Frame];

interface Failure {
  readonly message: string;
  readonly refusal: Refusal | undefined;
  readonly hasMoved: boolean;
}

interface CallEnd extends Call {
  readonly outcome: Deferred<unknown>;
  readonly codec: CallCodec;
  /** Does nothing once the call has ended. */
  write(frame: Frame, value: unknown, bytes?: Buffer): void;
}

/** The calls between this node and one run of another node. They share a channel, so each end's frames stay in order. */
export class RpcConnection {
  readonly channel: ReliableChannel;
  readonly #answererFor: (kind: string) => Answerer;
  /** Each end gives its own calls even numbers, and files a call of the other end under the odd number above. */
  readonly #calls = new Map<number, CallEnd>();
  #nextNumber = 0;
  readonly #message = new ByteWriter();
  /** All that the waiting input gives rise to shares a message. */
  readonly #flushing: Wakeup;
  #loss: MovedError | undefined;

  constructor(
    answererFor: (kind: string) => Answerer,
    clock: Clock,
    packetBytes: number,
    publish: (packet: Buffer) => void,
  ) {
    this.#answererFor = answererFor;
    this.#flushing = new Wakeup(clock, () => this.#flush());
    this.channel = new ReliableChannel(clock, packetBytes, publish, (message) => this.#read(message));
  }

  get isIdle(): boolean {
    return this.#message.length === 0 && this.channel.isIdle;
  }

  call<Part>(kind: string, request: unknown, bytes?: Buffer): Call<Part> {
    const call = this.#open((this.#nextNumber += 2));
    call.write(Frame.request, [kind, request], bytes);
    if (this.#loss !== undefined) this.close(this.#loss);
    return call as Call as Call<Part>;
  }

  /** Fails every open call, and every later call. */
  close(loss: MovedError): void {
    this.#loss = loss;
    for (const { outcome } of this.#calls.values()) outcome.reject(loss);
    this.#calls.clear();
  }

  #open(number: number): CallEnd {
    const [outcome, codec] = [new Deferred<unknown>(), new CallCodec()];
    const write: CallEnd['write'] = (frame, value, bytes = NO_BYTES) => {
      if (this.#loss !== undefined || this.#calls.get(number) !== call) return;
      const encoded = codec.encode(value);
      this.#message.varint(number).u8(frame).longBytes(encoded).longBytes(bytes);
      if (this.#message.length >= MESSAGE_BYTES) this.#flush();
      else this.#flushing.soon();
      if (frame >= Frame.answer && this.#calls.delete(number)) outcome.resolve(undefined);
    };
    const call: CallEnd = {
      outcome,
      codec,
      ended: outcome.promise,
      write,
      onPart: () => {},
      send: (part, bytes) => write(Frame.part, part, bytes),
      hangUp: () => write(Frame.answer, undefined),
    };
    this.#calls.set(number, call);
    return call;
  }

  #flush(): void {
    if (this.#loss === undefined) this.channel.send(this.#message.view());
    this.#message.clear();
  }

  #read(message: Buffer): void {
    for (const reader = new ByteReader(message); !reader.done && this.#loss === undefined;) {
      const theirs = reader.varint();
      const number = theirs + (theirs % 2 === 0 ? 1 : -1);
      const [frame, encoded, bytes] = [reader.u8(), reader.longBytes(), reader.longBytes()];
      const call = frame === Frame.request ? this.#open(number) : this.#calls.get(number);
      if (call === undefined) continue;
      const value = call.codec.decode(encoded);
      if (frame === Frame.request) void this.#answer(call, value as [string, never], bytes);
      else if (frame === Frame.part) call.onPart(value, bytes);
      else if (this.#calls.delete(number) && frame === Frame.answer) call.outcome.resolve(value);
      else call.outcome.reject(errorOf(value as Failure));
    }
  }

  async #answer(call: CallEnd, [kind, request]: [string, never], bytes: Buffer): Promise<void> {
    try {
      call.write(Frame.answer, await this.#answererFor(kind)(request, call, bytes));
    } catch (error) {
      const refusal = error instanceof RefusedError ? error.refusal : undefined;
      const failure: Failure = {
        message: describeError(error),
        refusal,
        // A node that has been ejected is about to leave, and the caller turns to the next owner.
        hasMoved: error instanceof MovedError || error instanceof EjectedError,
      };
      call.write(Frame.failure, failure);
    }
  }
}

function errorOf({ message, refusal, hasMoved }: Failure): Error {
  if (hasMoved) return Object.assign(new MovedError(''), { message });
  return refusal === undefined ? new Error(message) : new RefusedError(refusal, message);
}
