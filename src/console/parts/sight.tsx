// An empty list is good news only to a user who can see everything that could be in it.
import type { VNode } from 'preact';
import { type Gathered, useAccount } from '../api/account.ts';
import { countOf } from '../format.ts';
import { useRoute } from '../route.ts';
import { Notice } from './layout.tsx';
import { ShortList } from './names.tsx';

/** What a view takes to be whole: the lists of a virtual host, or the right to read all in it. */
type Need = 'lists' | 'readsAll';

function useHiddenVhosts(need: Need): string[] {
  const { vhost: chosen } = useRoute();
  const { access } = useAccount();
  return access
    .filter((each) => !each[need] && each.vhost === (chosen ?? each.vhost))
    .map(({ vhost }) => vhost);
}

/** Shows `text` only if nothing is hidden from the user. */
export function AllClear({ need, text }: { need: Need; text: string }): VNode {
  return <>{useHiddenVhosts(need).length === 0 ? text : 'There is nothing in what you may see.'}</>;
}

export function OutOfSight({ need }: { need: Need }): VNode | null {
  const hidden = useHiddenVhosts(need);
  if (hidden.length === 0) return null;
  return (
    <Notice>
      This leaves out{' '}
      {need === 'lists' ? 'the virtual hosts where you have no permissions: ' : 'what you may not read in '}
      <ShortList of={hidden} />.
    </Notice>
  );
}

export function OmittedVhosts({ unasked }: Gathered<unknown>): VNode {
  return (
    <>
      <OutOfSight need="readsAll" />
      {unasked > 0 && (
        <Notice>This leaves out the last {countOf(unasked, 'virtual host')}. Choose one to see it.</Notice>
      )}
    </>
  );
}
