import { type Chunk, type Message, MOST_UNFINISHED } from '../../message/message.ts';
import { NONE } from '../../support/collections/offset-set.ts';
import type { Consumer } from '../consumer.ts';
import type { Dispatcher } from './dispatcher.ts';
import type { QueueHead } from './queue-head.ts';
import { RoundRobin } from './round-robin.ts';

/** Consumers take turns at the head. A consumer gets messages only when those of higher priority have no room. */
export class SharedDispatcher extends RoundRobin implements Dispatcher {
  readonly #head: QueueHead;
  /** The consumer that got each chunked message's first chunk, and so gets the other chunks. */
  readonly #assemblers = new Map<string, Consumer>();
  #reserved: { readonly offset: number; readonly consumer: Consumer } | undefined;

  constructor(head: QueueHead) {
    super((consumer) => consumer.hasRoom());
    this.#head = head;
  }

  override leave(consumer: Consumer): void {
    super.leave(consumer);
    for (const [group, assembler] of this.#assemblers)
      if (assembler === consumer) this.#assemblers.delete(group);
    this.#reserved = undefined;
  }

  prepare(): boolean {
    return this.#head.prepare();
  }

  nextConsumer(): Consumer | undefined {
    const offset = this.#head.peek();
    if (offset === NONE) return undefined;
    if (this.#reserved?.offset !== offset) return this.next();
    return this.#reserved.consumer.hasRoom() ? this.#reserved.consumer : undefined;
  }

  offsetFor(): number {
    return this.#head.peek();
  }

  claim(consumer: Consumer, offset: number, message: Message): boolean {
    const { chunk } = message;
    // A fetch takes one message and is gone, so it cannot put chunks together.
    if (chunk !== undefined && !consumer.isFetch) {
      if (!this.#claimChunk(consumer, offset, chunk)) return false;
      // A chunk that is set aside takes no turn, and its whole message may go to any consumer.
      if (chunk.isJoinable && !chunk.isLast && !consumer.joinsChunksOf(message)) {
        this.#assemblers.delete(chunk.group);
        return true;
      }
    }
    this.endTurn(consumer);
    return true;
  }

  #claimChunk(consumer: Consumer, offset: number, { group, isFirst, isLast }: Chunk): boolean {
    const assemblers = this.#assemblers;
    const assembler = isFirst ? consumer : (assemblers.get(group) ?? consumer);
    this.#reserved = assembler === consumer ? undefined : { offset, consumer: assembler };
    if (assembler !== consumer) return false;
    if (isLast) assemblers.delete(group);
    else assemblers.set(group, consumer);
    if (assemblers.size > MOST_UNFINISHED) assemblers.delete(assemblers.keys().next().value!);
    return true;
  }
}
