import type { VNode } from 'preact';
import type { MessagePageJson } from '../../http/answers.ts';
import { path } from '../api/client.ts';
import type { VhostAndName } from '../api/types.ts';
import { ONCE, reloadAll, useGet } from '../api/use-load.ts';
import { InputField } from '../parts/form.tsx';
import { Card, Empty, Loaded } from '../parts/layout.tsx';
import { Messages } from '../parts/messages.tsx';
import { go, queryOf, setOptions, useRoute } from '../route.ts';

const PAGE_SIZE = 25;

export function Browse({ vhost, name }: VhostAndName): VNode {
  const route = useRoute();
  const { from = 'first' } = route.options;
  const target = path`keyway/queues/${vhost}/${name}/messages`;
  const load = useGet<MessagePageJson>(target + queryOf({ from, count: PAGE_SIZE }), ONCE);
  const turnTo = (start: string): void =>
    start === from ? reloadAll() : go({ ...route, options: { ...route.options, from: start } });
  const actions = (
    <>
      <InputField
        label="From offset"
        type="number"
        min={0}
        value={/^\d+$/.test(from) ? from : ''}
        onInput={({ currentTarget }) => setOptions({ from: currentTarget.value || undefined })}
      />
      <button onClick={() => turnTo('first')}>Oldest</button>
      <button
        disabled={load.data?.previous === undefined}
        onClick={() => turnTo(String(load.data!.previous))}
      >
        Previous
      </button>
      <button onClick={() => turnTo(String(load.data?.next ?? from))}>Next</button>
      <button onClick={() => turnTo('last')}>Newest</button>
    </>
  );
  return (
    <Card
      title="Messages"
      note="Looking changes nothing: no message is taken, moved or marked."
      actions={actions}
    >
      <Loaded load={load}>
        {({ messages }) =>
          messages.length > 0 ? (
            <Messages of={messages} />
          ) : (
            <Empty>There are no messages from here on.</Empty>
          )
        }
      </Loaded>
    </Card>
  );
}
