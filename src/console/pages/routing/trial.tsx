// Where a message with some key would go.
import type { VNode } from 'preact';
import type { ExchangeJson, RouteTrialJson } from '../../../http/answers.ts';
import { path, send } from '../../api/client.ts';
import { type Load, SLOW_MS, useLoad } from '../../api/use-load.ts';
import { InputField, tableIn } from '../../parts/form.tsx';
import { Badge, Loaded } from '../../parts/layout.tsx';
import { ExchangeLink, ShortList, Key, QueueLink } from '../../parts/names.tsx';
import { setOptions, useRoute } from '../../route.ts';

const FATES = {
  all: 'It would be held, unless it is mandatory.',
  persistent: 'It would be held if it is persistent and not mandatory.',
  none: 'It would be dropped, unless it is mandatory.',
};

/** The result is `null` until a key or headers are typed. */
export function useTrial({ vhost, name }: ExchangeJson): Load<RouteTrialJson | null> {
  const { key, headers } = useRoute().options;
  const ask = async (): Promise<RouteTrialJson | null> =>
    (key ?? headers) === undefined
      ? null
      : send('POST', path`keyway/exchanges/${vhost}/${name}/route`, {
          key: key ?? '',
          headers: tableIn(headers ?? '', 'Headers'),
        });
  return useLoad(JSON.stringify([key, headers]), ask, SLOW_MS);
}

export function TrialForm({ vhost, load }: { vhost: string; load: Load<RouteTrialJson | null> }): VNode {
  const { options } = useRoute();
  const field = (option: string, label: string, placeholder: string): VNode => (
    <InputField
      label={label}
      class="key"
      placeholder={placeholder}
      value={options[option] ?? ''}
      onInput={({ currentTarget }) => setOptions({ [option]: currentTarget.value || undefined })}
    />
  );
  return (
    <div class="trial">
      {field('key', 'Where would a key go?', 'Type a routing key')}
      {field('headers', 'With the headers', '{"name": "value"}')}
      <div role="status" aria-busy={!load.isCurrent}>
        <Loaded load={load}>
          {(trial) =>
            trial ? (
              <Verdict vhost={vhost} trial={trial} />
            ) : (
              <p class="note">This only looks: nothing is published.</p>
            )
          }
        </Loaded>
      </div>
    </div>
  );
}

function Verdict({ vhost, trial }: { vhost: string; trial: RouteTrialJson }): VNode {
  const { queues, via, byHeaders, byChance, missedBy, isDelayed, held, breach } = trial;
  const toQueue = (name: string): VNode => <QueueLink vhost={vhost} name={name} />;
  if (breach?.isRefused) {
    return (
      <p>
        <Badge tone="bad">refused</Badge> It breaks the contract. The nearest legal pattern is{' '}
        <Key of={breach.nearest} />.
      </p>
    );
  }
  return (
    <p>
      {queues.length > 0 && ['It would reach ', <ShortList of={queues} most={30} draw={toQueue} />, '. ']}
      {queues.length === 0 &&
        !isDelayed && [<Badge tone="bad">unroutable</Badge>, ` It reaches no queue. ${FATES[held]} `]}
      {isDelayed && 'It would wait for its delay, and be routed on then. '}
      {via.length > 0 && [
        'It passes ',
        <ShortList of={via} draw={(name) => <ExchangeLink vhost={vhost} name={name} />} />,
        '. ',
      ]}
      {byHeaders.length > 0 && [
        'That depends on the headers, which ',
        <ShortList of={byHeaders} />,
        ' looks at. ',
      ]}
      {byChance.length > 0 && [
        'The next message may go elsewhere, since ',
        <ShortList of={byChance} />,
        ' chooses at random. ',
      ]}
      {missedBy.length > 0 && [
        'It would be held as missed for ',
        <ShortList of={missedBy} draw={toQueue} />,
        '. ',
      ]}
      {breach && ['It breaks the contract, whose nearest pattern is ', <Key of={breach.nearest} />, '.']}
    </p>
  );
}
