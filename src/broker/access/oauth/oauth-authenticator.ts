import { errors, type JWTPayload, jwtVerify, type JWTVerifyOptions } from 'jose';
import { type Clock, wallTime } from '../../../support/clock.ts';
import { describeError } from '../../../support/errors.ts';
import type { Logger } from '../../../support/logger.ts';
import type { Authenticator, BrowserLogin, LoginAttempt, OAuthClient, Verdict } from '../authenticator.ts';
import { readClaims } from '../jwt.ts';
import { type ClaimRules, userOf } from './claims.ts';
import { Issuer, type IssuerOptions } from './issuer.ts';

/** How far the issuer's clock may be ahead, for `nbf`. An expiry has no such allowance. */
const CLOCK_TOLERANCE_SECONDS = 5;

export interface OAuthOptions extends ClaimRules {
  readonly issuer: Omit<IssuerOptions, 'needsEndpoints'>;
  readonly algorithms: readonly string[];
  /** Set if the console logs in at the issuer. */
  readonly client: OAuthClient | undefined;
}

/** Admits the bearers of one OpenID provider's access tokens, with the rights that the tokens' scopes give. */
export class OAuthAuthenticator implements Authenticator {
  readonly isGuessable = false;
  readonly browserLogin: BrowserLogin | undefined;
  readonly #options: OAuthOptions;
  readonly #clock: Clock;
  readonly #issuer: Issuer;

  constructor(options: OAuthOptions, clock: Clock, logger: Logger) {
    const { client } = options;
    const issuer = new Issuer({ ...options.issuer, needsEndpoints: client !== undefined }, clock, logger);
    this.#options = options;
    this.#clock = clock;
    this.#issuer = issuer;
    this.browserLogin = client && {
      client,
      async findEndpoints() {
        if (issuer.endpoints === undefined) await issuer.refresh();
        return issuer.endpoints;
      },
    };
  }

  open(): void {
    this.#issuer.open();
  }

  close(): void {
    this.#issuer.close();
  }

  async authenticate({ credentials }: LoginAttempt): Promise<Verdict | undefined> {
    if (!('token' in credentials) || !this.#issuer.isNamedBy(readClaims(credentials.token).iss))
      return undefined;
    try {
      const claims = await this.#verify(credentials.token);
      const user = userOf(claims, this.#options);
      const expiresAt = claims.exp! * 1000;
      if (expiresAt <= wallTime(this.#clock)) return { user: user.name, cause: 'the token has expired' };
      return { user, method: 'oauth', expiresAt };
    } catch (error) {
      return this.#faultOf(error);
    }
  }

  async #verify(token: string): Promise<JWTPayload> {
    try {
      return await this.#verifyWithKnownKeys(token);
    } catch (error) {
      if (!(error instanceof errors.JWKSNoMatchingKey)) throw error;
    }
    await this.#issuer.refresh();
    return this.#verifyWithKnownKeys(token);
  }

  async #verifyWithKnownKeys(token: string): Promise<JWTPayload> {
    const { audience, algorithms } = this.#options;
    const rules: JWTVerifyOptions = {
      audience,
      algorithms: [...algorithms],
      requiredClaims: ['exp'],
      clockTolerance: CLOCK_TOLERANCE_SECONDS,
      currentDate: new Date(wallTime(this.#clock)),
    };
    try {
      return (await jwtVerify(token, this.#issuer.keys ?? noKeys, rules)).payload;
    } catch (error) {
      if (!(error instanceof errors.JWKSMultipleMatchingKeys)) throw error;
      // The token has no `kid`, and the issuer has several keys, as during a rotation.
      for await (const key of error) {
        try {
          return (await jwtVerify(token, key, rules)).payload;
        } catch (failure) {
          if (!(failure instanceof errors.JWSSignatureVerificationFailed)) throw failure;
        }
      }
      throw new errors.JWSSignatureVerificationFailed();
    }
  }

  #faultOf(error: unknown): Verdict {
    const { failure } = this.#issuer;
    if (error instanceof errors.JWKSNoMatchingKey)
      return {
        cause: `the token's key is not among the issuer's known keys${failure ? `: ${failure}` : ''}`,
      };
    // Claims are checked after the signature, so the subject is one that the issuer knows.
    if (error instanceof errors.JWTExpired || error instanceof errors.JWTClaimValidationFailed) {
      const { sub } = error.payload;
      const cause = error instanceof errors.JWTExpired ? 'the token has expired' : error.message;
      return { user: typeof sub === 'string' ? sub.slice(0, 255) : undefined, cause };
    }
    // The library quotes parts of a header, which anybody can write.
    return { cause: describeError(error).slice(0, 255) };
  }
}

function noKeys(): never {
  throw new errors.JWKSNoMatchingKey();
}
