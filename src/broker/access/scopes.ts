// RabbitMQ's scope grammar, without the prefix: `tag:NAME`, and `configure|write|read:VHOST/NAME[/KEY]`. It states the
// rights of every user who is not stored, whether they come from a token or from a directory's groups.
import { pushTo } from '../../support/collections/push-to.ts';
import type { KeyPattern, Right, VhostAccess } from './permissions.ts';

const TAG = /^tag:(.+)$/s;
const PERMISSION = /^(configure|write|read):([^/]*)\/([^/]*)(?:\/([^/]*))?$/;

/** The literal texts between a pattern's wildcards. */
type Glob = readonly string[];

/** A glob before its virtual host is known: each literal is cut where it has `{vhost}`. */
type Template = readonly (readonly string[])[];

interface ScopedPermission {
  readonly right: Right;
  readonly vhost: Template;
  readonly name: Template;
  readonly key: Template | undefined;
}

/** Whether the text follows the grammar. Any other text grants nothing. */
export function isScope(text: string): boolean {
  return TAG.test(text) || parsePermission(text) !== undefined;
}

/**
 * Fills in each `{variable}` of a permission but `{vhost}`, which is known only when the scope is used. A value matches
 * only itself, whatever its characters. Undefined if a variable has no value, so that the scope grants nothing.
 */
export function expandScope(scope: string, valueOf: (variable: string) => unknown): string | undefined {
  if (TAG.test(scope)) return scope;
  let isWhole = true;
  const expanded = scope.replaceAll(/\{([^{}]+)}/g, (text, variable: string) => {
    if (variable === 'vhost') return text;
    const value = valueOf(variable);
    if (typeof value === 'string' && value !== '' && !/\p{Cs}/u.test(value)) return escape(value);
    isWhole = false;
    return '';
  });
  return isWhole ? expanded : undefined;
}

/** What a list of scopes grants. */
export class Scopes {
  readonly tags: readonly string[];
  // A listing asks about every virtual host, so the permissions that name just one are not searched.
  readonly #byVhost = new Map<string, ScopedPermission[]>();
  readonly #others: ScopedPermission[] = [];

  constructor(scopes: readonly string[]) {
    this.tags = [...new Set(scopes.flatMap((scope) => TAG.exec(scope)?.[1] ?? []))];
    for (const permission of scopes.flatMap((scope) => parsePermission(scope) ?? [])) {
      const literals = permission.vhost.flat();
      if (literals.length === 1) pushTo(this.#byVhost, literals[0], permission);
      else this.#others.push(permission);
    }
  }

  admitsTo(vhost: string): boolean {
    return this.#byVhost.has(vhost) || this.#others.some((each) => isFor(each, vhost));
  }

  accessTo(vhost: string): VhostAccess {
    const own = [...(this.#byVhost.get(vhost) ?? []), ...this.#others.filter((each) => isFor(each, vhost))];
    const permissions = own.map(({ right, name, key }) => ({
      right,
      name: globOf(name, vhost),
      key: key && globOf(key, vhost),
    }));
    return {
      allows: (right, name) => permissions.some((each) => each.right === right && matches(each.name, name)),
      // As in RabbitMQ, a scope with no key allows no key of a topic exchange.
      keyPattern(right, exchange): KeyPattern | undefined {
        const keys = permissions.flatMap(({ key, ...each }) =>
          key !== undefined && each.right === right && matches(each.name, exchange) ? [key] : [],
        );
        const allowsAll = keys.some((key) => key.length > 1 && key.join('') === '');
        return allowsAll ? undefined : { test: (text) => keys.some((key) => matches(key, text)) };
      },
    };
  }
}

function parsePermission(scope: string): ScopedPermission | undefined {
  const match = PERMISSION.exec(scope);
  if (match === null) return undefined;
  const [, right, vhost, name] = match;
  const key = match.at(4);
  try {
    return {
      right: right as Right,
      vhost: templateOf(vhost),
      name: templateOf(name),
      key: key === undefined ? undefined : templateOf(key),
    };
  } catch {
    // The percent-encoding is malformed.
    return undefined;
  }
}

function isFor(permission: ScopedPermission, vhost: string): boolean {
  return matches(globOf(permission.vhost, vhost), vhost);
}

function escape(text: string): string {
  return encodeURIComponent(text).replaceAll('*', '%2A');
}

function templateOf(pattern: string): Template {
  return pattern.split('*').map((literal) => literal.split('{vhost}').map(decodeURIComponent));
}

function globOf(template: Template, vhost: string): Glob {
  return template.map((pieces) => pieces.join(vhost));
}

/** Taking the earliest place for each literal never loses a match, so nothing is tried twice. */
function matches(glob: Glob, text: string): boolean {
  const last = glob.length - 1;
  if (last === 0) return text === glob[0];
  if (!text.startsWith(glob[0])) return false;
  let position = glob[0].length;
  for (let index = 1; index < last; index++) {
    const found = text.indexOf(glob[index], position);
    if (found < 0) return false;
    position = found + glob[index].length;
  }
  return text.length - glob[last].length >= position && text.endsWith(glob[last]);
}
