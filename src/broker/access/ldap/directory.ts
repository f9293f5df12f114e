import {
  AndFilter,
  BusyError,
  type Client,
  type Entry,
  EqualityFilter,
  type Filter,
  FilterParser,
  InvalidCredentialsError,
  InvalidDNSyntaxError,
  NoSuchObjectError,
  ResultCodeError,
  UnavailableError,
} from 'ldapts';
import { describeError, UsageError } from '../../../support/errors.ts';
import type { Fault } from '../authenticator.ts';
import { fillDn, fillFilter, USERNAME } from './templates.ts';

/** The key among the groups that stands for every user. */
const EVERYONE = '*';
/** slapd closes an anonymous connection that has over 100 requests waiting. */
const GROUPS_AT_ONCE = 32;
/** Asks for an entry without its attributes. */
const NO_ATTRIBUTES = ['1.1'];

export interface DirectoryOptions {
  /** Who searches. With `{username}` the user does, with the user's own password. Without a DN, nobody binds first. */
  readonly bindDn: string | undefined;
  readonly bindPassword: string | undefined;
  readonly base: string;
  readonly userAttribute: string;
  readonly userFilter: string;
  /** Matches a group's entry if the user, who is `{dn}` and `{username}`, is a member. */
  readonly groupFilter: string;
  /** Scopes by a group's DN. */
  readonly groups: ReadonlyMap<string, readonly string[]>;
}

export interface DirectoryUser {
  /** As the directory spells it. */
  readonly name: string;
  readonly dn: string;
  /** Those of all the user's groups, with their variables not yet filled in. */
  readonly scopes: readonly string[];
}

/** What a login asks of a directory. */
export class Directory {
  readonly #options: DirectoryOptions;
  readonly #userFilter: Filter;
  readonly #onMissingGroup: (dn: string, cause: string) => void;

  constructor(options: DirectoryOptions, onMissingGroup: (dn: string, cause: string) => void) {
    this.#options = options;
    this.#onMissingGroup = onMissingGroup;
    this.#userFilter = parseFilter('ldap-user-filter', options.userFilter);
    parseFilter('ldap-group-filter', options.groupFilter);
  }

  /**
   * Rejects only if the server would fail any login. Whatever a name or password can cause is a fault, so that no client
   * can make a server seem down. The password must not be empty: such a bind succeeds, as nobody.
   */
  async check(client: Client, name: string, password: string): Promise<DirectoryUser | Fault> {
    const { bindDn } = this.#options;
    let user: string | undefined;
    try {
      if (bindDn?.includes(USERNAME)) await client.bind(fillDn(bindDn, name), password);
      else await this.#bindAsSearcher(client);
      const found = await this.#findUser(client, name);
      if ('cause' in found) return found;
      user = found.name;
      // Even after the user's own bind: a name such as `ann@example.com` need not belong to the entry that was found.
      await client.bind(found.dn, password);
      await this.#bindAsSearcher(client);
      return { ...found, scopes: await this.#findScopes(client, found) };
    } catch (error) {
      if (!isAboutRequest(error)) throw error;
      const isWrong = error instanceof InvalidCredentialsError;
      return { user, cause: `LDAP ${isWrong ? 'refused the password' : 'failed'}: ${describeResult(error)}` };
    }
  }

  /** Without an account of its own, the broker sees less of the directory than a login does, and could miss a group. */
  get canLookUp(): boolean {
    return this.#options.bindDn !== undefined && this.#options.bindPassword !== undefined;
  }

  /** Like `check`, with no password. Undefined if the server refuses a search, which says nothing of the user. */
  async lookUp(client: Client, name: string): Promise<DirectoryUser | Fault | undefined> {
    try {
      await this.#bindAsSearcher(client);
      const found = await this.#findUser(client, name);
      return 'cause' in found ? found : { ...found, scopes: await this.#findScopes(client, found) };
    } catch (error) {
      if (!isAboutRequest(error)) throw error;
      return undefined;
    }
  }

  async #bindAsSearcher(client: Client): Promise<void> {
    const { bindDn, bindPassword } = this.#options;
    if (bindDn === undefined || bindPassword === undefined) return;
    await client.bind(bindDn, bindPassword).catch((error: unknown) => {
      if (!(error instanceof ResultCodeError)) throw error;
      throw new Error(`it refuses ldap-bind-dn and ldap-bind-password: ${describeResult(error)}`);
    });
  }

  async #findUser(client: Client, given: string): Promise<Omit<DirectoryUser, 'scopes'> | Fault> {
    const { base, userAttribute: attribute } = this.#options;
    const filter = new AndFilter({
      filters: [new EqualityFilter({ attribute, value: given }), this.#userFilter],
    });
    const { searchEntries } = await client.search(base, { filter, attributes: [attribute], sizeLimit: 2 });
    if (searchEntries.length > 1) return { cause: `several LDAP entries have that ${attribute}` };
    // A directory also ignores spaces and much else, which would give a user endless names to be guessed under.
    const name = searchEntries.flatMap(valuesOf).find((each) => each.toLowerCase() === given.toLowerCase());
    return name === undefined ? { cause: 'no such LDAP user' } : { name, dn: searchEntries[0].dn };
  }

  /** The server is asked about each group, since only the server knows when two DNs are the same. */
  async #findScopes(client: Client, { name, dn }: Omit<DirectoryUser, 'scopes'>): Promise<string[]> {
    const filter = fillFilter(this.#options.groupFilter, { username: name, dn });
    const groups = [...this.#options.groups];
    const granted: (readonly string[])[] = [];
    while (groups.length > 0) {
      const asked = groups
        .splice(0, GROUPS_AT_ONCE)
        .map(async ([group, scopes]) => ((await this.#matches(client, group, filter)) ? scopes : []));
      granted.push(...(await Promise.all(asked)));
    }
    return [...new Set(granted.flat())];
  }

  async #matches(client: Client, group: string, filter: string): Promise<boolean> {
    if (group === EVERYONE) return true;
    try {
      const { searchEntries } = await client.search(group, {
        scope: 'base',
        filter,
        attributes: NO_ATTRIBUTES,
      });
      return searchEntries.length > 0;
    } catch (error) {
      if (!(error instanceof NoSuchObjectError || error instanceof InvalidDNSyntaxError)) throw error;
      this.#onMissingGroup(group, describeResult(error));
      return false;
    }
  }
}

/** Whether a working server has refused one request. */
function isAboutRequest(error: unknown): error is ResultCodeError {
  return (
    error instanceof ResultCodeError && !(error instanceof BusyError || error instanceof UnavailableError)
  );
}

/** The server spells the one attribute that was asked for in its own way. */
function valuesOf({ dn: _dn, ...attributes }: Entry): string[] {
  return Object.values(attributes).flat().map(String);
}

function parseFilter(setting: string, text: string): Filter {
  try {
    return FilterParser.parseString(text);
  } catch (error) {
    throw new UsageError(`${setting} is not an LDAP filter: ${describeError(error)}`, { cause: error });
  }
}

function describeResult({ name, message }: ResultCodeError): string {
  return `${name.replace(/Error$/, '')} (${message.trim()})`;
}
