// What the two halves of a link need of their connections, whichever version of AMQP those speak.
import type { LinkMessage } from './link-message.ts';

export interface SourceListener {
  onMessage(message: LinkMessage): void;
  /** Called after the messages of one socket read, so that they can be answered in one write. */
  onReadEnd(): void;
}

/** Deliveries have tags that rise by one, from 1. */
export interface SourceChannel {
  listen(listener: SourceListener): void;
  setConsuming(isConsuming: boolean): Promise<unknown>;
  setReading(isReading: boolean): void;
  /** With `multiple`, also every earlier message that is not settled. */
  ack(tag: number, multiple: boolean): void;
  giveBack(tag: number): void;
  /** For a source that can say when its acks are durable. */
  readonly commit?: (() => Promise<unknown>) | undefined;
}

export type Answer = 'taken' | 'unroutable' | 'refused';

export interface DestinationListener {
  /** For the messages with these tags, which rise by one from 1. Those that have had an answer keep it. */
  onAnswer(firstTag: number, lastTag: number, answer: Answer): void;
  /** A copy of a message that has no route, which comes before the message's answer. */
  onReturn(copy: LinkMessage): void;
  onReadEnd(): void;
}

export interface DestinationChannel {
  /** Why the destination blocks publishers, if it says that it does. */
  readonly blockedBy: string | undefined;
  /** Whether the destination gives each queue one copy of a message, however often the message is resent. */
  readonly tracksResends: boolean;
  send(message: LinkMessage): void;
  /** Where the message was sent, in words. */
  describeRoute(message: LinkMessage): string;
}
