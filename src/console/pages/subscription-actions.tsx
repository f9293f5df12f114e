// Moving and deleting a stream's subscription.
import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { SeekJson } from '../../http/answers.ts';
import { path, send, sendDelete } from '../api/client.ts';
import type { VhostAndName } from '../api/types.ts';
import { count } from '../format.ts';
import { Action, type DryRunView } from '../parts/action.tsx';
import { dryRun } from '../parts/effects.tsx';
import { InputField, Select, type Values } from '../parts/form.tsx';
import { queryOf } from '../route.ts';

type SubscriptionProps = VhostAndName & { readonly subscription: string };

const PLACES = { 'The oldest message': 'first', 'A time': 'time', 'An offset': 'offset', 'The end': 'next' };
type Place = keyof typeof PLACES;

const targetOf = ({ vhost, name, subscription }: SubscriptionProps): string =>
  path`keyway/queues/${vhost}/${name}/subscriptions/${subscription}`;

function positionIn({ place, offset, time }: Values): string | number {
  const kind = PLACES[place as Place];
  if (kind === 'time') return new Date(time).toISOString();
  return kind === 'offset' ? Number(offset) : kind;
}

export function Seek(props: SubscriptionProps): VNode {
  const { vhost, name, subscription } = props;
  const preview = (values: Values, offset?: number): Promise<DryRunView> =>
    dryRun(
      path`subscription.seek/${vhost}/${name}/${subscription}` +
        queryOf({ position: offset ?? positionIn(values) }),
      'It skips no message, and repeats none.',
    );
  // The offset that was counted, since the end moves on while the dialog is open.
  const seek = async (values: Values, shown?: DryRunView): Promise<string> => {
    const moved = await send<SeekJson>('POST', `${targetOf(props)}/seek`, {
      position: shown!.bound ?? positionIn(values),
    });
    return `Moved '${subscription}' to offset ${count(moved.offset)}.`;
  };
  return (
    <Action
      label="Seek"
      title={`Move the subscription '${subscription}' of '${name}'?`}
      verb="Move it"
      look="small"
      destroys
      preview={preview}
      run={seek}
    >
      <PositionFields />
      <p>It will get all from there on, acked or not. Its consumers must subscribe again.</p>
    </Action>
  );
}

function PositionFields(): VNode {
  const [place, setPlace] = useState('');
  return (
    <>
      <Select label="Where to" name="place" among={Object.keys(PLACES)} onChange={setPlace} />
      {place === 'A time' && (
        <InputField label="Time, in your zone" name="time" type="datetime-local" step={1} required />
      )}
      {place === 'An offset' && <InputField label="Offset" name="offset" type="number" min={0} required />}
    </>
  );
}

export function Unsubscribe(props: SubscriptionProps): VNode {
  const { vhost, name, subscription } = props;
  return (
    <Action
      label="Delete"
      title={`Delete the subscription '${subscription}' of '${name}'?`}
      look="small"
      destroys
      preview={() =>
        dryRun(path`subscription.delete/${vhost}/${name}/${subscription}`, 'It has acked every message.')
      }
      run={() => sendDelete(targetOf(props), `Deleted the subscription '${subscription}'.`)}
    >
      <p>Its position is destroyed. A Pulsar topic may then forget what only it had yet to ack.</p>
    </Action>
  );
}
