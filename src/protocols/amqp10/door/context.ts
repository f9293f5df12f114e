import type { Session } from '../../../broker/session.ts';
import type { ClientConnection } from '../../shared/client-connection.ts';
import type { Holder } from '../../shared/client-consumer.ts';
import type { Unacked } from '../../shared/unacked.ts';
import type { TransferWriter } from '../codec/transfer-writer.ts';
import type { Amqp10Message } from '../format/amqp10-message.ts';

/** What sessions and links need of their connection. */
export interface ConnectionContext {
  readonly connection: ClientConnection;
  /** The broker's session, which is the connection's use of its virtual host. */
  readonly host: Session;
  /** The one view through which the connection's messages are published. */
  readonly message: Amqp10Message;
  /** The largest frame that the client takes. */
  readonly maxFrameSize: number;
  /** When the input that is being handled arrived. */
  now: number;
  /** Bytes held for messages that are still arriving. */
  unfinishedBytes: number;
  /** Bytes held for whole messages that wait for the end of an alarm. */
  parkedBytes: number;
  /** The links that have work to do when this turn's input ends. */
  readonly touched: { endOfInput(): void }[];
}

/** What links need of their session. */
export interface SessionContext {
  readonly context: ConnectionContext;
  readonly writer: TransferWriter;
  /** The session's number as a channel of the API, where numbers begin at 1. */
  readonly number: number;
  /** By delivery id. */
  readonly unsettled: Unacked<Holder>;
  /** Has `unsettled` checked for timeouts at this time. */
  watchTimeout(at: number): void;
  /** Ends the session, or the connection if that is the error's scope. */
  fail(error: unknown): void;
}
