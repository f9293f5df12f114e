// JSON Web Tokens whose subject is a user's name.
import type { KeyObject } from 'node:crypto';
import { decodeJwt, jwtVerify, SignJWT } from 'jose';
import type { User } from './users.ts';

const OWN_ISSUER = 'keyway';

export function signToken({ name, tokenSecret }: User, expiresAt: number | undefined): Promise<string> {
  const token = new SignJWT({ iss: OWN_ISSUER, sub: name, exp: expiresAt }).setProtectedHeader({
    alg: 'HS256',
  });
  return token.sign(Buffer.from(tokenSecret, 'base64'));
}

/** Whom it claims to be for, which is nobody if it is not a token. */
export function readSubject(token: string): string {
  try {
    const { sub } = decodeJwt(token);
    return typeof sub === 'string' ? sub : '';
  } catch {
    return '';
  }
}

/** In milliseconds since the epoch. */
export function readExpiry(token: string): number {
  return (decodeJwt(token).exp ?? Infinity) * 1000;
}

export async function verifyToken(
  token: string,
  user: User,
  foreignKey: KeyObject | undefined,
  now: number,
): Promise<void> {
  const isOwn = decodeJwt(token).iss === OWN_ISSUER || foreignKey === undefined;
  await jwtVerify(token, isOwn ? Buffer.from(user.tokenSecret, 'base64') : foreignKey, {
    currentDate: new Date(now),
  });
}
