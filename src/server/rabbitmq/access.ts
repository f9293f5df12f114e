// RabbitMQ's first user, and its ways of logging in.
import { GUEST } from '../../broker/access/users.ts';
import { pushTo } from '../../support/collections/push-to.ts';
import type { Entry } from './entry.ts';
import { DEFINITIONS_KEYS } from './resources.ts';
import { isOn, type Translation } from './translation.ts';

const OAUTH_KEYS = {
  'auth_oauth2.issuer': 'oauthIssuer',
  'auth_oauth2.resource_server_id': 'oauthAudience',
  'auth_oauth2.jwks_url': 'oauthJwksUri',
  'auth_oauth2.jwks_uri': 'oauthJwksUri',
  'auth_oauth2.https.cacertfile': 'oauthCa',
  'auth_oauth2.additional_scopes_key': 'oauthScopeClaims',
  'auth_oauth2.scope_prefix': 'oauthScopePrefix',
  'management.oauth_client_id': 'oauthClientId',
  'management.oauth_scopes': 'oauthScopes',
} as const;

const OAUTH_LISTS = {
  'auth_oauth2.algorithms': 'oauthAlgorithms',
  'auth_oauth2.preferred_username_claims': 'oauthUsernameClaims',
} as const;

/** Whether this is the line by which an image, and not its user, admits guest from any address. */
export const isImageDefault = ({ source, value }: Entry): boolean =>
  value === 'false' && /^loopback_users\.guest .*\/10-defaults\.conf,/.test(source);

export function translateAccess(translation: Translation): void {
  translateFirstUser(translation);
  translateLoopback(translation);
  translateBackends(translation);
}

function translateFirstUser(translation: Translation): void {
  const [user, password] = [translation.take('default_user'), translation.take('default_pass')];
  const { given, settings } = translation;
  translation.set('defaultVhost', translation.take('default_vhost'));
  if ((given.adminUser ?? given.adminPassword) !== undefined) {
    const rights = ['default_permissions', 'default_user_tags'].flatMap((key) => translation.takeUnder(key));
    for (const entry of [user, password, ...rights])
      translation.ignore(entry, 'the setting admin-user overrides it');
    return;
  }
  const [name, secret] = [user?.value ?? GUEST, password?.value ?? GUEST];
  // RabbitMQ adds its first user beside the definitions that its management plug-in loads, but not beside any others.
  if (name !== GUEST || secret !== GUEST || translation.peek('management.load_definitions') !== undefined)
    Object.assign(settings, { adminUser: name, adminPassword: secret });
  if ((translation.peek('load_definitions') ?? translation.peek('definitions.local.path')) !== undefined)
    settings.adminUnlessImported = true;
  if (name !== GUEST && password === undefined)
    translation.notices.push(
      `${user!.source} comes with no password, so a new user's password is '${GUEST}'`,
    );

  const advice =
    'the first user is an administrator with every permission. Put any other user in definitions';
  for (const entry of translation.takeUnder('default_permissions'))
    if (!/^\^?\.\*\$?$/.test(entry.value)) translation.refuse(entry, advice);
  const tags = translation.takeUnder('default_user_tags');
  const has = (tag: string): Entry | undefined =>
    tags.find((entry) => lastPartOf(entry) === tag && isOn(entry));
  if (tags.length > 0 && has('administrator') === undefined) translation.refuse(tags[0], advice);
  translation.ignore(has('impersonator'), "the first user's only tag is administrator");
}

function translateLoopback(translation: Translation): void {
  const firstUser = translation.given.adminUser ?? translation.settings.adminUser ?? GUEST;
  // With another first user and no definitions, guest can only be left over from an earlier start.
  const isGuestWanted = firstUser === GUEST || DEFINITIONS_KEYS.some((key) => translation.peek(key));
  for (const entry of translation.takeUnder('loopback_users')) {
    if (isImageDefault(entry) && !isGuestWanted) continue;
    if (lastPartOf(entry) === GUEST) translation.set('remoteGuest', entry, !isOn(entry));
    else if (isOn(entry)) translation.refuse(entry, `Keyway can keep only ${GUEST} to loopback`);
  }
}

function translateBackends(translation: Translation): void {
  const entries = translation.takeUnder('auth_backends');
  const nameOf = ({ value }: Entry): string => value.toLowerCase().replace(/^rabbit_auth_backend_/, '');
  const find = (name: RegExp): Entry | undefined => entries.find((entry) => name.test(nameOf(entry)));
  for (const entry of entries) {
    const name = nameOf(entry);
    if (!/^auth_backends\.\d+$/i.test(entry.key))
      translation.refuse(entry, 'Keyway takes the rights of a user from the backend that checks the login');
    else if (name === 'ldap' && translation.given.ldapUrl === undefined)
      translation.refuse(
        entry,
        "RabbitMQ's LDAP queries cannot be translated. Set ldap-url and the other ldap- settings",
      );
    else if (!/^(internal|ldap|oauth2?)$/.test(name)) translation.refuse(entry, 'Keyway lacks this backend');
  }
  if (entries.length > 0 && find(/^internal$/) === undefined)
    translation.refuse(
      entries[0],
      'Keyway always admits its stored users. Add the backend internal, and delete the users that must not log in',
    );
  if (find(/^oauth2?$/) !== undefined) translateOAuth(translation);
  else
    for (const entry of translation.takeUnder('auth_oauth2'))
      translation.ignore(entry, 'auth_backends lacks oauth2');
}

function translateOAuth(translation: Translation): void {
  for (const [key, name] of Object.entries(OAUTH_KEYS)) translation.set(name, translation.take(key));
  for (const [key, name] of Object.entries(OAUTH_LISTS)) {
    const entries = translation.takeUnder(key);
    translation.set(
      name,
      entries.at(0),
      entries.map(({ value }) => value),
    );
  }
  // An alias is either `scope_aliases.ROLE = SCOPES`, or `scope_aliases.N.alias` with `scope_aliases.N.scope`.
  const entries = translation.takeUnder('auth_oauth2.scope_aliases');
  const aliases = new Map<string, string[]>();
  for (const { key, value } of entries) {
    const [, , role, part] = key.split('.');
    const named = entries.find((other) => part && other.key === key.replace(/\w+$/, 'alias'));
    if (part !== 'alias') pushTo(aliases, named?.value ?? role, value);
  }
  const table = Object.fromEntries(Array.from(aliases, ([role, scopes]) => [role, scopes.join(' ')]));
  translation.set('oauthScopeAliases', entries.at(0), table);
}

const lastPartOf = ({ key }: Entry): string => key.split('.').at(-1)!.toLowerCase();
