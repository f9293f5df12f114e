import type { Session } from '../../../broker/session.ts';
import type { ClientConnection } from '../../shared/client-connection.ts';
import type { FrameWriter } from '../codec/frame-writer.ts';
import type { Receipts } from './receipts.ts';

/** What the parts of an open connection share. */
export interface ConnectionContext {
  readonly connection: ClientConnection;
  readonly session: Session;
  /** Begins each `message-id`, so that an ACK left over from an earlier connection settles nothing. */
  readonly sessionId: string;
  readonly writer: FrameWriter;
  readonly receipts: Receipts;
  readonly maxMessageSize: number;
  /** What the open transactions hold. */
  uncommittedBytes: number;
}
