// Reads a user's name and scopes from the claims of a verified access token, by RabbitMQ's rules.
import { checkName } from '../../limits.ts';
import type { Claims } from '../jwt.ts';
import type { ExternalUser } from '../principal.ts';
import { expandScope, isScope } from '../scopes.ts';

const LONGEST_VARIABLE = 255;
/** A user's scopes go with each relayed request and each link, and aliases and variables make them longer than the token. */
const MOST_SCOPE_CHARACTERS = 64 << 10;

export interface ClaimRules {
  /** RabbitMQ's resource server id. */
  readonly audience: string;
  readonly scopePrefix: string;
  /** Dotted paths of the claims that hold scopes or roles, besides `scope`. */
  readonly scopeClaims: readonly string[];
  /** The scopes that a role stands for, each with the prefix. */
  readonly aliases: ReadonlyMap<string, readonly string[]>;
  /** Tried in order, before `sub` and `client_id`. */
  readonly usernameClaims: readonly string[];
}

/** Throws if the claims name nobody, or grant more than a principal may hold. */
export function userOf(claims: Claims, rules: ClaimRules): ExternalUser {
  const firstText = (paths: readonly string[]): string | undefined =>
    paths.flatMap((path) => valuesAt(claims, path)).find(isText);
  const subject = firstText(['sub', 'client_id']);
  const name = firstText(rules.usernameClaims) ?? subject;
  if (name === undefined) throw new Error('the token names nobody: it has no sub or client_id');
  checkName('user', name);
  return { source: 'oauth', name, subject, scopes: scopesOf(claims, rules) };
}

function scopesOf(claims: Claims, rules: ClaimRules): string[] {
  const { scopePrefix, scopeClaims, aliases } = rules;
  const entries = ['scope', ...scopeClaims]
    .flatMap((path) => valuesAt(claims, path))
    .flatMap((value) => entriesOf(value, rules));
  const valueOf = (variable: string): string | undefined => {
    const value = valuesAt(claims, variable).at(0);
    return isText(value) && value.length <= LONGEST_VARIABLE ? value : undefined;
  };
  const scopes: string[] = [];
  let size = 0;
  for (const entry of new Set(entries.flatMap((each) => aliases.get(each) ?? each))) {
    const scope = entry.startsWith(scopePrefix) && expandScope(entry.slice(scopePrefix.length), valueOf);
    if (!scope || !isScope(scope)) continue;
    size += scope.length;
    if (size > MOST_SCOPE_CHARACTERS)
      throw new Error(`the token's scopes come to over ${MOST_SCOPE_CHARACTERS} characters`);
    scopes.push(scope);
  }
  return scopes;
}

/** A claim is a list, a string with spaces between entries, or a map from each resource server to its own entries. */
function entriesOf(value: unknown, rules: ClaimRules): string[] {
  const listed = (list: unknown): string[] =>
    (isText(list) ? list.split(' ') : Array.isArray(list) ? list : []).filter(isText);
  if (!isObject(value)) return listed(value);
  return listed(value[rules.audience]).map((entry) =>
    rules.aliases.has(entry) ? entry : rules.scopePrefix + entry,
  );
}

/** A path leads through objects and lists of objects. A claim's own name may have dots, as a URL does. */
function valuesAt(value: unknown, path: string): unknown[] {
  return [value]
    .flat()
    .filter(isObject)
    .flatMap((object) =>
      Object.entries(object).flatMap(([name, inner]) => {
        if (name === path) return [inner];
        return path.startsWith(`${name}.`) ? valuesAt(inner, path.slice(name.length + 1)) : [];
      }),
    );
}

function isText(value: unknown): value is string {
  return typeof value === 'string' && value !== '';
}

function isObject(value: unknown): value is Claims {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}
