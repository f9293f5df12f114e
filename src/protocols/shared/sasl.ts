import { ANONYMOUS, type Credentials } from '../../broker/access/authenticator.ts';
import { describeError, RefusedError } from '../../support/errors.ts';
import type { ClientSocket } from './client-socket.ts';

/** Some clients choose EXTERNAL whenever it is offered, even if they have a password and no certificate. */
export function mechanismsFor({ certificate }: ClientSocket): string[] {
  return certificate === undefined ? ['PLAIN', 'ANONYMOUS'] : ['PLAIN', 'ANONYMOUS', 'EXTERNAL'];
}

/** Gives `undefined` for an unknown mechanism. */
export function credentialsOf(
  mechanism: string,
  response: Buffer,
  socket: ClientSocket,
): Credentials | undefined {
  if (mechanism === 'ANONYMOUS') return ANONYMOUS;
  if (mechanism === 'EXTERNAL') return { certificate: socket.certificate };
  const [, user = '', password = ''] = response.toString().split('\0');
  return mechanism === 'PLAIN' ? { user, password } : undefined;
}

/** Whether a login was neither accepted nor refused, and is worth trying again. */
export function isHeldBack(error: unknown): boolean {
  return error instanceof RefusedError && error.refusal === 'unavailable';
}

/** What a client is told of a refused login. */
export function hintFor(error: unknown): string {
  return isHeldBack(error) ? `Cause: ${describeError(error)}.` : 'For details see the broker logfile.';
}
