// RabbitMQ's scope grammar, without the prefix: `tag:NAME`, and `configure|write|read:VHOST/NAME[/KEY]`. It states the
// rights of every user who is not stored, whether they come from a token or from a directory's groups.
import type { KeyPattern, Right, VhostAccess } from './permissions.ts';

const TAG = /^tag:(.+)$/s;
const PERMISSION = /^(configure|write|read):([^/]*)\/([^/]*)(?:\/([^/]*))?$/;

/** The literal texts between a pattern's wildcards. */
type Glob = readonly string[];

/** The three patterns are still percent-encoded. */
interface ScopedPermission {
  readonly right: Right;
  readonly vhost: string;
  readonly name: string;
  readonly key: string | undefined;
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
  readonly #permissions: readonly ScopedPermission[];

  constructor(scopes: readonly string[]) {
    this.tags = [...new Set(scopes.flatMap((scope) => TAG.exec(scope)?.[1] ?? []))];
    this.#permissions = scopes.flatMap((scope) => parsePermission(scope) ?? []);
  }

  admitsTo(vhost: string): boolean {
    return this.#permissions.some((each) => matches(globOf(each.vhost, vhost), vhost));
  }

  accessTo(vhost: string): VhostAccess {
    const permissions = this.#permissions
      .filter((each) => matches(globOf(each.vhost, vhost), vhost))
      .map(({ right, name, key }) => ({
        right,
        name: globOf(name, vhost),
        key: key === undefined ? undefined : globOf(key, vhost),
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
  try {
    decodeURIComponent(scope);
  } catch {
    return undefined;
  }
  return { right: match[1] as Right, vhost: match[2], name: match[3], key: match[4] };
}

function escape(text: string): string {
  return encodeURIComponent(text).replaceAll('*', '%2A');
}

function globOf(pattern: string, vhost: string): Glob {
  return pattern.split('*').map((part) => part.split('{vhost}').map(decodeURIComponent).join(vhost));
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
