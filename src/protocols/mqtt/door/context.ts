import type { ClientConnection } from '../../shared/client-connection.ts';
import type { LiveSession } from '../sessions/live-session.ts';
import type { Acknowledgements } from './acknowledgements.ts';
import type { Terms } from './handshake.ts';

/** What publishing and delivering need of their client. */
export interface ClientContext {
  readonly connection: ClientConnection;
  readonly terms: Terms;
  readonly session: LiveSession;
  readonly acknowledgements: Acknowledgements;
}
