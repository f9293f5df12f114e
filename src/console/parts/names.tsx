// Shows users' text. It is only ever a text node, and cannot hide characters or reorder the text around it.
import type { VNode } from 'preact';
import type { DelayedName } from '../../http/answers.ts';
import { useSpansVhosts } from '../api/account.ts';
import type { VhostAndName, JsonObject } from '../api/types.ts';
import { count, exchangeLabel, visible } from '../format.ts';
import { hrefOf, type Options } from '../route.ts';

export function Name({ of }: { of: string }): VNode {
  return <bdi class="name">{visible(of)}</bdi>;
}

/** A routing key or a binding pattern. */
export function Key({ of }: { of: string }): VNode {
  return of === '' ? <bdi class="note">(untagged)</bdi> : <bdi class="key">{visible(of)}</bdi>;
}

/** Names a row's virtual host, if the list spans several. */
export function InVhost({ of }: { of: string }): VNode | null {
  return useSpansVhosts() ? <bdi class="in-vhost">{visible(of)}</bdi> : null;
}

const DELAYED: DelayedName = '(delayed)';

type LinkProps = VhostAndName & { readonly options?: Options };

export function QueueLink({ vhost, name, options }: LinkProps): VNode {
  return (
    <a href={hrefOf({ section: 'queues', vhost, name, options })}>
      <Name of={name} />
    </a>
  );
}

/** For the queues that an exchange's traffic reached. A message that waits for its delay is in no queue yet. */
export function ReachedLink(props: LinkProps): VNode {
  return props.name === DELAYED ? <span class="note">{DELAYED}</span> : <QueueLink {...props} />;
}

export function SuperStreamLink({ vhost, name }: VhostAndName): VNode {
  return (
    <a href={hrefOf({ section: 'super-streams', vhost, name })}>
      <Name of={name} />
    </a>
  );
}

export function ExchangeLink({ vhost, name, options }: LinkProps): VNode {
  return (
    <a href={hrefOf({ section: 'exchanges', vhost, name: exchangeLabel(name), options })}>
      <Name of={exchangeLabel(name)} />
    </a>
  );
}

/** The first few items of a list, separated by commas. */
export function ShortList(props: {
  of: readonly string[];
  most?: number;
  draw?: (item: string) => VNode;
}): VNode {
  const { of: all, most = 5, draw = (item) => <Name of={item} /> } = props;
  return (
    <>
      {all.slice(0, most).map((item, index) => [index > 0 && ', ', draw(item)])}
      {all.length > most && <span class="note"> and {count(all.length - most)} more</span>}
    </>
  );
}

export function Keys({ of }: { of: readonly string[] }): VNode {
  return <ShortList of={of} most={20} draw={(key) => <Key of={key} />} />;
}

/** Arguments, headers or a policy's definition. */
export function Pairs({ of }: { of: JsonObject }): VNode {
  return (
    <dl class="pairs">
      {Object.entries(of)
        .filter(([, value]) => value !== undefined)
        .map(([name, value]) => (
          <div>
            <dt>{visible(name)}</dt>
            <dd>{visible(typeof value === 'string' ? value : JSON.stringify(value))}</dd>
          </div>
        ))}
    </dl>
  );
}
