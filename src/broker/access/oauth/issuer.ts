import { createLocalJWKSet, type JSONWebKeySet, type JWTVerifyGetKey } from 'jose';
import { Backoff } from '../../../support/async/backoff.ts';
import { within } from '../../../support/async/within.ts';
import { type Clock, Wakeup } from '../../../support/clock.ts';
import { describeError } from '../../../support/errors.ts';
import type { Logger } from '../../../support/logger.ts';
import type { ProviderEndpoints } from '../authenticator.ts';
import { fetchJson } from './fetch-json.ts';

/** So a key that the issuer has withdrawn stops working within this time. */
const REFRESH_EVERY_MS = 60_000;
const FIRST_RETRY_MS = 1000;
/** Fetches that logins can cause: at once, and then one in each interval. */
const ON_DEMAND = { burst: 3, everyMs: 5000 };
/** A login does not wait longer for a fetch. The fetch goes on. */
const LONGEST_WAIT_MS = 3000;
const MOST_KEYS = 100;

export interface IssuerOptions {
  readonly url: string;
  /** Where the keys are, if not where the issuer's discovery document says. */
  readonly jwksUri: string | undefined;
  /** The PEM certificates of a private authority. */
  readonly ca: string | undefined;
  /** Whether the discovery document is needed even with a `jwksUri`. */
  readonly needsEndpoints: boolean;
}

/** What is known of an OpenID provider: its keys and endpoints, kept fresh, and kept as they are while it is down. */
export class Issuer {
  /** Undefined until a fetch has succeeded. */
  keys: JWTVerifyGetKey | undefined;
  endpoints: ProviderEndpoints | undefined;
  /** Why the latest fetch failed, if it did. */
  failure: string | undefined;
  readonly #options: IssuerOptions;
  readonly #clock: Clock;
  readonly #logger: Logger;
  readonly #wakeup: Wakeup;
  readonly #backoff = new Backoff(FIRST_RETRY_MS, REFRESH_EVERY_MS / 4);
  readonly #closing = new AbortController();
  #jwksUri: string | undefined;
  #fetching: Promise<void> | undefined;
  /** When the whole burst of fetches on demand will be available again. */
  #restedAt = 0;

  constructor(options: IssuerOptions, clock: Clock, logger: Logger) {
    this.#options = options;
    this.#clock = clock;
    this.#logger = logger;
    this.#wakeup = new Wakeup(clock, () => void this.#fetch());
  }

  open(): void {
    void this.#fetch();
  }

  close(): void {
    this.#wakeup.stop();
    this.#closing.abort();
  }

  /** Providers differ on a slash at the end, and so do the people who type their URLs. */
  isNamedBy(claim: unknown): claim is string {
    return typeof claim === 'string' && withoutSlash(claim) === withoutSlash(this.#options.url);
  }

  /** For a client that needs something not yet known. Does nothing if clients have asked too often. */
  async refresh(): Promise<void> {
    const now = this.#clock.now();
    if (this.#fetching === undefined) {
      const restedAt = Math.max(this.#restedAt, now) + ON_DEMAND.everyMs;
      if (restedAt - now > ON_DEMAND.burst * ON_DEMAND.everyMs) return;
      this.#restedAt = restedAt;
    }
    await within(this.#clock, LONGEST_WAIT_MS, this.#fetch());
  }

  #fetch(): Promise<void> {
    return (this.#fetching ??= this.#load()
      .then(
        () => this.#noteSuccess(),
        (error: unknown) => this.#noteFailure(describeError(error)),
      )
      .finally(() => (this.#fetching = undefined)));
  }

  /** Keys that are known to be somewhere are fetched even if discovery fails, so that a withdrawal is not missed. */
  async #load(): Promise<void> {
    const { jwksUri, needsEndpoints } = this.#options;
    const [discovery] = await Promise.allSettled([
      (jwksUri === undefined || needsEndpoints) && this.#discover(),
    ]);
    const keysUri = jwksUri ?? this.#jwksUri;
    if (keysUri !== undefined) {
      const set = (await this.#get(keysUri)) as Partial<JSONWebKeySet> | null;
      if (!Array.isArray(set?.keys) || set.keys.length > MOST_KEYS)
        throw new Error(`${keysUri} is not a set of up to ${MOST_KEYS} keys`);
      this.keys = createLocalJWKSet({ keys: set.keys });
    }
    if (discovery.status === 'rejected') throw discovery.reason;
  }

  async #discover(): Promise<void> {
    const url = `${withoutSlash(this.#options.url)}/.well-known/openid-configuration`;
    const document: Record<string, unknown> = { ...((await this.#get(url)) as object) };
    const { issuer, id_token_signing_alg_values_supported: algorithms } = document;
    if (!this.isNamedBy(issuer))
      throw new Error(`${url} is that of another issuer, ${JSON.stringify(issuer)?.slice(0, 255)}`);
    const [keys, authorization, token] = ['jwks_uri', 'authorization_endpoint', 'token_endpoint'].map(
      (name) => httpsUrl(document[name]),
    );
    if (keys === undefined) throw new Error(`${url} has no jwks_uri with HTTPS`);
    this.#jwksUri = keys;
    const idTokenAlgorithms = Array.isArray(algorithms) ? algorithms.map(String) : undefined;
    this.endpoints = authorization && token ? { issuer, authorization, token, idTokenAlgorithms } : undefined;
  }

  #get(url: string): Promise<unknown> {
    return fetchJson(url, this.#options.ca, this.#closing.signal);
  }

  #noteSuccess(): void {
    if (this.failure !== undefined)
      this.#logger.info({ issuer: this.#options.url }, "fetched the issuer's keys");
    this.failure = undefined;
    this.#backoff.reset();
    this.#wakeup.within(REFRESH_EVERY_MS);
  }

  #noteFailure(cause: string): void {
    if (this.#closing.signal.aborted) return;
    if (cause !== this.failure)
      this.#logger.warn({ cause, hasKeys: this.keys !== undefined }, "cannot refresh the issuer's keys");
    this.failure = cause;
    this.#wakeup.within(this.#backoff.next());
  }
}

function withoutSlash(url: string): string {
  return url.endsWith('/') ? url.slice(0, -1) : url;
}

function httpsUrl(value: unknown): string | undefined {
  const url = typeof value === 'string' ? URL.parse(value) : null;
  return url?.protocol === 'https:' ? url.href : undefined;
}
