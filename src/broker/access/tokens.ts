import { type KeyObject, randomBytes } from 'node:crypto';
import { type Clock, wallTime } from '../../support/clock.ts';
import { describeError } from '../../support/errors.ts';
import type { TopologyLock } from '../cluster/topology-lock.ts';
import type { Catalog, Catalogs } from '../topology/catalog.ts';
import type { Authenticator, LoginAttempt, Verdict } from './authenticator.ts';
import { readClaims } from './jwt.ts';
import type { ExternalUser } from './principal.ts';
import type { User } from './users.ts';

const OWN_ISSUER = 'keyway';
const DEFAULT_AUDIENCE = 'keyway';
/** The life of an external user's token, which keeps the rights that a directory gave at the login. */
const EXTERNAL_SECONDS = 3600;

/** An issuer of tokens for stored users, other than the broker. */
export interface TokenIssuer {
  readonly key: KeyObject;
  /** What a token's `aud` must include. When unset, a token may also have no `aud`, as Pulsar's tokens have none. */
  readonly audience: string | undefined;
}

interface OwnClaims {
  /** In a token for an external user: the user, and the period whose secret signed the token. */
  readonly external?: ExternalUser;
  readonly period?: number;
}

/** Issues the broker's own JSON Web Tokens, and checks those and the tokens of a `TokenIssuer`. */
export class Tokens implements Authenticator {
  readonly isGuessable = true;
  /** For external users' tokens, by period. Each secret lapses, so that an old backup's secrets sign nothing. */
  readonly #secrets: Catalog<string>;
  readonly #clock: Clock;
  readonly #issuer: TokenIssuer | undefined;

  constructor(catalogs: Catalogs, clock: Clock, issuer: TokenIssuer | undefined) {
    this.#secrets = catalogs.open('token-secrets');
    this.#clock = clock;
    this.#issuer = issuer;
  }

  issue({ name, tokenSecret }: User, expiresInSeconds?: number): Promise<string> {
    return this.#sign({ sub: name }, tokenSecret, expiresInSeconds);
  }

  /** The token has no `sub`, so it can never pass for a stored namesake's. Nothing revokes it. */
  async issueToExternal(external: ExternalUser, lock: TopologyLock): Promise<string> {
    const period = this.#period;
    const secret = this.#secrets.get(String(period)) ?? (await lock.edit(() => this.#ensureSecret(period)));
    return this.#sign({ external, period }, secret, EXTERNAL_SECONDS);
  }

  async authenticate({ credentials, storedUser }: LoginAttempt): Promise<Verdict | undefined> {
    if (!('token' in credentials)) return undefined;
    const { iss, aud, external, period } = readClaims(credentials.token);
    const issuer = iss === OWN_ISSUER ? undefined : this.#issuer;
    const isExternal = iss === OWN_ISSUER && external !== undefined;
    const secret = isExternal ? this.#validSecret(period) : storedUser?.tokenSecret;
    if (issuer === undefined && iss !== OWN_ISSUER) {
      const cause =
        typeof iss === 'string'
          ? `the issuer '${iss.slice(0, 255)}' is not trusted`
          : 'not a token that names its issuer';
      return { user: storedUser?.name, cause };
    }
    if (secret === undefined) return { cause: isExternal ? 'the token has expired' : 'no such user' };
    const { jwtVerify } = await import('jose');
    try {
      const { payload } = await jwtVerify<OwnClaims>(
        credentials.token,
        issuer?.key ?? Buffer.from(secret, 'base64'),
        {
          currentDate: new Date(wallTime(this.#clock)),
          // Another issuer's token must have an expiry, since the broker cannot revoke such a token.
          ...(issuer && {
            audience: issuer.audience ?? (aud === undefined ? undefined : DEFAULT_AUDIENCE),
            requiredClaims: ['exp'],
          }),
        },
      );
      const user = isExternal ? payload.external! : storedUser!.name;
      return { user, method: 'token', expiresAt: (payload.exp ?? Infinity) * 1000 };
    } catch (error) {
      return { user: storedUser?.name, cause: describeError(error) };
    }
  }

  get #period(): number {
    return Math.floor(wallTime(this.#clock) / 1000 / EXTERNAL_SECONDS);
  }

  #validSecret(period: unknown): string | undefined {
    return typeof period === 'number' && period >= this.#period - 1
      ? this.#secrets.get(String(period))
      : undefined;
  }

  /** Another request or node may have made the secret while this request waited for the lock. */
  #ensureSecret(period: number): string {
    for (const key of this.#secrets.items.keys()) if (Number(key) < period - 1) this.#secrets.delete(key);
    const key = String(period);
    if (!this.#secrets.items.has(key)) this.#secrets.set(key, randomBytes(32).toString('base64'));
    return this.#secrets.get(key)!;
  }

  async #sign(claims: OwnClaims & { sub?: string }, secret: string, seconds?: number): Promise<string> {
    const { SignJWT } = await import('jose');
    const exp = seconds && Math.floor(wallTime(this.#clock) / 1000) + seconds;
    return new SignJWT({ iss: OWN_ISSUER, ...claims, exp })
      .setProtectedHeader({ alg: 'HS256' })
      .sign(Buffer.from(secret, 'base64'));
  }
}
