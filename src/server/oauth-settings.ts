import type { Authenticator } from '../broker/access/authenticator.ts';
import type { Clock } from '../support/clock.ts';
import { UsageError } from '../support/errors.ts';
import type { Logger } from '../support/logger.ts';
import { readAuthorities } from './pem.ts';
import { checkScopes, scopeTable, type Setting, text, wordsOf } from './setting-kinds.ts';

const DEFAULT_AUDIENCE = 'keyway';
/** No algorithm with a shared secret is among these, so a public key can never be mistaken for a secret. */
const ALGORITHMS = 'RS256 RS384 RS512 PS256 PS384 PS512 ES256 ES384 ES512 EdDSA Ed25519'.split(' ');

export interface OAuthSettings {
  /** The HTTPS URL of an OpenID provider whose access tokens log clients in. */
  oauthIssuer?: string | undefined;
  /** What a token's `aud` must include: RabbitMQ's resource server id. By default `keyway`. */
  oauthAudience?: string | undefined;
  /** A PEM file with the authority that signed the provider's certificate. */
  oauthCa?: string | undefined;
  /** Where the provider's keys are. By default they are discovered. */
  oauthJwksUri?: string | undefined;
  /** The algorithms that may sign a token. By default every algorithm with a public key. */
  oauthAlgorithms?: readonly string[] | undefined;
  /** What the broker's scopes begin with. By default the audience and a dot. */
  oauthScopePrefix?: string | undefined;
  /** Dotted paths of claims that hold scopes or roles, besides `scope`. */
  oauthScopeClaims?: readonly string[] | undefined;
  /** For each role, the scopes that it stands for. */
  oauthScopeAliases?: Readonly<Record<string, string | readonly string[]>> | undefined;
  /** The claims that name the user, tried before `sub` and `client_id`. */
  oauthUsernameClaims?: readonly string[] | undefined;
  /** The console's id at the provider. With this, the console offers single sign-on. */
  oauthClientId?: string | undefined;
  /** The scopes that the console asks for. By default `openid profile`. */
  oauthScopes?: readonly string[] | undefined;
  /** A query string that the console adds to its requests to the provider, such as `audience=keyway`. */
  oauthParameters?: string | undefined;
}

const list = (placeholder: string, help: string): Setting<readonly string[]> => ({
  placeholder,
  help,
  expected: 'a list, or words with commas between them',
  parse: (value) => wordsOf(value),
});

const httpsUrl = (help: string, mayHaveQuery: boolean): Setting<string> => ({
  placeholder: 'url',
  help,
  expected: `an https:// URL without a user${mayHaveQuery ? ' or password' : ', password or query'}`,
  isSecret: true,
  parse(value) {
    const given = typeof value === 'string' ? value.trim() : '';
    const url = URL.parse(given);
    const isPlain = url?.protocol === 'https:' && url.username + url.password + url.hash === '';
    return isPlain && (mayHaveQuery || url.search === '') ? given : undefined;
  },
});

export const OAUTH_SETTINGS: {
  readonly [Name in keyof OAuthSettings]-?: Setting<NonNullable<OAuthSettings[Name]>>;
} = {
  oauthIssuer: httpsUrl('an OpenID provider whose access tokens log clients in', false),
  oauthAudience: text('name', `what a token's aud must include (default: ${DEFAULT_AUDIENCE})`),
  oauthCa: text('file', "the authority that signed the provider's certificate"),
  oauthJwksUri: httpsUrl("where the provider's keys are (default: discovered)", true),
  oauthAlgorithms: {
    placeholder: 'names',
    help: 'the algorithms that may sign a token (default: all with a public key)',
    expected: `some of ${ALGORITHMS.join(', ')}`,
    parse(value) {
      const names = wordsOf(value)?.map((word) =>
        ALGORITHMS.find((name) => name.toLowerCase() === word.toLowerCase()),
      );
      return names?.every((name) => name !== undefined) ? names : undefined;
    },
  },
  oauthScopePrefix: {
    ...text('text', "what the broker's scopes begin with, or '' (default: the audience and a dot)"),
    // An empty variable counts as unset, so two quotes stand for no prefix, as in RabbitMQ.
    parse: (value) => (typeof value === 'string' ? value.trim().replace(/^(''|"")$/, '') : undefined),
  },
  oauthScopeClaims: list(
    'paths',
    'claims that hold scopes or roles besides scope, such as realm_access.roles',
  ),
  oauthScopeAliases: scopeTable('role'),
  oauthUsernameClaims: list('claims', 'the claims that name the user, tried before sub and client_id'),
  oauthClientId: text('id', "the console's id at the provider, which turns on single sign-on"),
  oauthScopes: list('scopes', 'the scopes that the console asks for (default: openid profile)'),
  oauthParameters: text('query', "added to the console's requests to the provider, such as audience=keyway"),
};

/** @internal The package's declarations have the settings, and must not need the broker's types or Node's. */
export async function loadOAuth(
  settings: OAuthSettings,
  { clock, logger }: { readonly clock: Clock; readonly logger: Logger },
): Promise<Authenticator | undefined> {
  const { oauthIssuer: url, oauthAudience: audience = DEFAULT_AUDIENCE, oauthClientId: id } = settings;
  const { oauthScopePrefix: scopePrefix = `${audience}.`, oauthScopes, oauthParameters, oauthCa } = settings;
  if (url === undefined) {
    if (Object.keys(OAUTH_SETTINGS).every((name) => settings[name as keyof OAuthSettings] === undefined))
      return undefined;
    throw new UsageError('the --oauth-* settings need --oauth-issuer, the URL of the provider');
  }
  if (id === undefined && (oauthScopes ?? oauthParameters) !== undefined)
    throw new UsageError(
      '--oauth-scopes and --oauth-parameters are for the console, and need --oauth-client-id',
    );
  const options = {
    issuer: { url, jwksUri: settings.oauthJwksUri, ca: oauthCa && readAuthorities('oauth-ca', oauthCa) },
    algorithms: settings.oauthAlgorithms ?? ALGORITHMS,
    audience,
    scopePrefix,
    scopeClaims: settings.oauthScopeClaims ?? [],
    aliases: aliasesOf(settings, scopePrefix),
    usernameClaims: settings.oauthUsernameClaims ?? [],
    client:
      id === undefined
        ? undefined
        : { id, scope: oauthScopes?.join(' ') ?? 'openid profile', parameters: oauthParameters ?? '' },
  };
  const { OAuthAuthenticator } = await import('../broker/access/oauth/oauth-authenticator.ts');
  return new OAuthAuthenticator(options, clock, logger);
}

/** An alias may leave the prefix out. */
function aliasesOf({ oauthScopeAliases = {} }: OAuthSettings, prefix: string): Map<string, string[]> {
  const aliases = new Map<string, string[]>();
  for (const [role, given] of Object.entries(oauthScopeAliases)) {
    const scopes = (wordsOf(given, /\s+/) ?? []).map((each) =>
      each.startsWith(prefix) ? each.slice(prefix.length) : each,
    );
    checkScopes('oauth-scope-aliases', role, scopes);
    aliases.set(
      role,
      scopes.map((scope) => prefix + scope),
    );
  }
  return aliases;
}
