// Who has logged in, and what that user can see.
import { createContext } from 'preact';
import { useContext } from 'preact/hooks';
import type { AccessJson } from '../../http/answers.ts';
import { useRoute } from '../route.ts';
import { get, isRefusal } from './client.ts';
import { type Load, SLOW_MS, useLoad } from './use-load.ts';

/** Each virtual host costs a request, so a page that covers them all stops at this many. */
const MOST_VHOSTS_ASKED = 50;

export type Tag = 'policymaker' | 'monitoring' | 'administrator';

export interface UserAccount {
  readonly name: string;
  readonly tags: readonly string[];
  readonly vhosts: readonly string[];
  readonly access: readonly AccessJson[];
}

export const NO_ACCOUNT: UserAccount = { name: '', tags: [], vhosts: [], access: [] };

export const AccountContext = createContext(NO_ACCOUNT);

export const useAccount = (): UserAccount => useContext(AccountContext);

export function useRole(role: Tag): boolean {
  const { tags } = useAccount();
  return tags.includes(role) || tags.includes('administrator');
}

/** Whether rows must say which virtual host they are in. */
export function useSpansVhosts(): boolean {
  const { vhosts } = useAccount();
  return useRoute().vhost === undefined && vhosts.length > 1;
}

export interface Gathered<Row> {
  readonly rows: (Row & { readonly vhost: string })[];
  readonly unasked: number;
}

/** For routes that take one virtual host: asks for the selected virtual host, or else for each in turn. */
export function useEachVhost<Row>(targetOf: (vhost: string) => string): Load<Gathered<Row>> {
  const { vhost: chosen } = useRoute();
  const { vhosts: all } = useAccount();
  const vhosts = chosen === undefined ? all.slice(0, MOST_VHOSTS_ASKED) : [chosen];
  const gather = async (signal: AbortSignal): Promise<Gathered<Row>> => {
    const rows: Gathered<Row>['rows'][] = [];
    for (const vhost of vhosts) {
      try {
        rows.push((await get<Row[]>(targetOf(vhost), signal)).map((row) => ({ ...row, vhost })));
      } catch (error) {
        if (!isRefusal(error) || vhosts.length === 1) throw error;
      }
    }
    return { rows: rows.flat(), unasked: chosen === undefined ? all.length - vhosts.length : 0 };
  };
  return useLoad(vhosts.map(targetOf).join(' '), gather, SLOW_MS);
}
