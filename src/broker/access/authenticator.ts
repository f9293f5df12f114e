// What a way of logging in must supply. `Logins` does the rest: it throttles, logs, reports and makes the principal.
import type { ClientCertificate } from './client-certificate.ts';
import type { ExternalUser, Login } from './principal.ts';
import { GUEST, type User } from './users.ts';

export type Credentials =
  | { readonly user: string; readonly password: string }
  | { readonly token: string }
  /** The client asks to be known by its certificate, and may have shown none. */
  | { readonly certificate: ClientCertificate | undefined };

/** The credentials that are assumed for a client that gives none. */
export const ANONYMOUS: Credentials = { user: GUEST, password: GUEST };

export interface Origin {
  readonly address: string;
  readonly isLoopback: boolean;
  /** A protocol's name, or `http`. */
  readonly door: string;
}

/** One try at logging in. */
export interface LoginAttempt {
  /** A password that is a JWT arrives as a token. */
  readonly credentials: Credentials;
  readonly origin: Origin;
  /** The stored user whom the credentials name, unless that user may not log in from this origin. */
  readonly storedUser: User | undefined;
  /** Equal for attempts with the same credentials. It reveals no secret, so a cache may keep it. */
  readonly fingerprint: string;
  /** Throws if the client has used up its guesses. Call this after a wait, before costly work. */
  readonly checkAllowed: () => void;
}

/** What was wrong with credentials. The client is never told. */
export interface Fault {
  readonly cause: string;
  /** Only the name of a user who is known to exist, since any other name may be a password in the wrong field. */
  readonly user?: string | undefined;
  /** The refusal waits for this, or its timing would tell which users exist and how their passwords are hashed. */
  readonly delay?: (() => Promise<void>) | undefined;
}

export type Verdict = Login | Fault;

/** The console's registration at an OpenID provider. */
export interface OAuthClient {
  readonly id: string;
  readonly scope: string;
  /** A query string to add to each request. */
  readonly parameters: string;
}

export interface ProviderEndpoints {
  readonly issuer: string;
  readonly authorization: string;
  readonly token: string;
  /** What may sign the ID token that comes with an access token. */
  readonly idTokenAlgorithms: string[] | undefined;
}

/** How a browser gets a token that an authenticator accepts. */
export interface BrowserLogin {
  readonly client: OAuthClient;
  /** Undefined if the provider has not been reached. */
  findEndpoints(): Promise<ProviderEndpoints | undefined>;
}

export interface Authenticator {
  /**
   * True for passwords and shared secrets: attempts go one at a time, failures are limited, and a fault leaves the
   * credentials to the next authenticator. False for signatures and certificates: these authenticators are asked first,
   * their verdict is final, and nobody's failures hold back a valid login.
   */
  readonly isGuessable: boolean;
  /** Undefined for credentials of another kind. Rejects with `unavailable` if a later try may get a verdict. */
  authenticate(attempt: LoginAttempt): Promise<Verdict | undefined>;
  /** What the user's source says of the user now. Undefined for another source's user, or if the source cannot tell. */
  lookUp?(user: ExternalUser): Promise<ExternalUser | Fault | undefined>;
  readonly browserLogin?: BrowserLogin | undefined;
  /** Begins any work in the background, which `close` ends. */
  open?(): void;
  close?(): void;
}

export function isLogin(verdict: Verdict): verdict is Login {
  return 'method' in verdict;
}
