import type { Message } from '../../message/message.ts';
import type { Consumer } from '../consumer.ts';

/** Picks the next consumer and its message. There is one of each kind, whatever the protocol or queue type. */
export interface Dispatcher {
  join(consumer: Consumer): void;
  leave(consumer: Consumer): void;
  /** The consumer may have room again. */
  wake(consumer: Consumer): void;

  /** Brings its indexes up to date, before a round. Returns false if it stopped only to let other work run. */
  prepare(): boolean;
  /** A consumer that has room and a message waiting. */
  nextConsumer(): Consumer | undefined;
  offsetFor(consumer: Consumer): number;
  /** Gives the consumer that message, and ends its turn. Returns false if the message was set aside instead. */
  claim(consumer: Consumer, offset: number, message: Message): boolean;

  /** A claimed message has been settled or is ready again. */
  release?(offset: number): void;
  /** A claimed message waits for a retry, and will be released after that. */
  suspend?(offset: number): void;
}
