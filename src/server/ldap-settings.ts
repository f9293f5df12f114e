import type { Authenticator } from '../broker/access/authenticator.ts';
import { USERNAME } from '../broker/access/ldap/templates.ts';
import type { Clock } from '../support/clock.ts';
import { UsageError } from '../support/errors.ts';
import type { Logger } from '../support/logger.ts';
import { readAuthorities } from './pem.ts';
import { checkScopes, password, scopeTable, type Setting, text, wordsOf } from './setting-kinds.ts';

const GROUP_FILTER = '(|(member={dn})(uniqueMember={dn})(memberUid={username}))';
/** Each login asks the directory about each group. */
const MOST_GROUPS = 500;

export interface LdapSettings {
  /** The directory's servers, in order of preference: `ldaps://HOST`, or `ldap://HOST` for StartTLS. */
  ldapUrl?: readonly string[] | undefined;
  /** A PEM file with the authority that signed the servers' certificates. */
  ldapCa?: string | undefined;
  /** The account that searches. If this has `{username}`, each user searches with the user's own password. */
  ldapBindDn?: string | undefined;
  ldapBindPassword?: string | undefined;
  /** The DN under which the users are. */
  ldapBase?: string | undefined;
  /** The attribute with a user's name. By default `uid`. */
  ldapUserAttribute?: string | undefined;
  /** A filter that a user's entry must match too. */
  ldapUserFilter?: string | undefined;
  /** For each group's DN, or `*` for every user, the scopes of the members. */
  ldapGroups?: Readonly<Record<string, string | readonly string[]>> | undefined;
  /** Matches a group's entry if the user, who is `{dn}` and `{username}`, is a member. */
  ldapGroupFilter?: string | undefined;
}

export const LDAP_SETTINGS: {
  readonly [Name in keyof LdapSettings]-?: Setting<NonNullable<LdapSettings[Name]>>;
} = {
  ldapUrl: {
    placeholder: 'urls',
    help: 'LDAP servers that check the passwords of users who are not stored',
    expected: 'ldaps://HOST[:PORT], or ldap://HOST[:PORT] for StartTLS, with commas between several',
    isSecret: true,
    parse(value) {
      const urls = wordsOf(value);
      const isServer = (url: string): boolean => /^ldaps?:\/\/[^/?#@\s]+\/?$/i.test(url) && URL.canParse(url);
      return urls?.every(isServer) ? urls : undefined;
    },
  },
  ldapCa: text('file', "the authority that signed the LDAP servers' certificates"),
  ldapBindDn: text('dn', `the account that searches, or a pattern with ${USERNAME} to search as each user`),
  ldapBindPassword: password("that account's password"),
  ldapBase: text('dn', 'where the users are'),
  ldapUserAttribute: {
    placeholder: 'name',
    help: "the attribute with a user's name (default: uid)",
    expected: 'the name of an attribute, such as sAMAccountName',
    parse: (value) => (typeof value === 'string' ? /^[a-z][a-z\d-]*$/i.exec(value.trim())?.[0] : undefined),
  },
  ldapUserFilter: text('filter', "what a user's entry must match too"),
  ldapGroups: scopeTable("group's DN"),
  ldapGroupFilter: text(
    'filter',
    'matches a group that has the user (default: by member, uniqueMember or memberUid)',
  ),
};

/** @internal The package's declarations have the settings, and must not need the broker's types or Node's. */
export async function loadLdap(
  settings: LdapSettings,
  { clock, logger }: { readonly clock: Clock; readonly logger: Logger },
): Promise<Authenticator | undefined> {
  const {
    ldapUrl: urls,
    ldapBase: base,
    ldapGroups,
    ldapBindDn: bindDn,
    ldapBindPassword: bindPassword,
  } = settings;
  const { ldapUserFilter: userFilter = '(objectClass=*)', ldapGroupFilter: groupFilter = GROUP_FILTER } =
    settings;
  if (urls === undefined) {
    if (Object.keys(LDAP_SETTINGS).every((name) => settings[name as keyof LdapSettings] === undefined))
      return undefined;
    throw new UsageError("the --ldap-* settings need --ldap-url, the directory's servers");
  }
  if (base === undefined || ldapGroups === undefined)
    throw new UsageError(
      '--ldap-url needs --ldap-base, where the users are, and --ldap-groups, which gives them rights',
    );
  const hasAccount = bindDn !== undefined && !bindDn.includes(USERNAME);
  if (hasAccount && bindPassword === undefined)
    throw new UsageError(`--ldap-bind-dn needs --ldap-bind-password, unless it has ${USERNAME}`);
  if (!hasAccount && bindPassword !== undefined)
    throw new UsageError(`--ldap-bind-password is only for an --ldap-bind-dn without ${USERNAME}`);
  if (userFilter.includes(USERNAME))
    throw new UsageError(`--ldap-user-filter takes no ${USERNAME}: users are found by --ldap-user-attribute`);
  // Such a filter would put every user in every group.
  if (!/\{(dn|username)}/.test(groupFilter))
    throw new UsageError('--ldap-group-filter must have {dn} or {username}');
  const options = {
    urls,
    ca: settings.ldapCa && readAuthorities('ldap-ca', settings.ldapCa),
    bindDn,
    bindPassword,
    base,
    userAttribute: settings.ldapUserAttribute ?? 'uid',
    userFilter,
    groupFilter,
    groups: groupsOf(ldapGroups),
  };
  const { LdapAuthenticator } = await import('../broker/access/ldap/ldap-authenticator.ts');
  return new LdapAuthenticator(options, clock, logger);
}

function groupsOf(table: NonNullable<LdapSettings['ldapGroups']>): Map<string, string[]> {
  const entries = Object.entries(table);
  if (entries.length > MOST_GROUPS) throw new UsageError(`ldap-groups has over ${MOST_GROUPS} groups`);
  const groups = new Map(entries.map(([group, scopes]) => [group.trim(), [scopes].flat()]));
  for (const [group, scopes] of groups) {
    if (group !== '*' && !group.includes('='))
      throw new UsageError(
        `in ldap-groups, '${group}' is not a group's whole DN, such as cn=ops,ou=groups,dc=example,dc=com`,
      );
    checkScopes('ldap-groups', group, scopes, 'username');
  }
  return groups;
}
