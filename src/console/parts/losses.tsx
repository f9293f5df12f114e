// What a dry run says that policies would take out of queues.
import type { VNode } from 'preact';
import type { LossJson } from '../../http/answers.ts';
import { count, countOf, sum, visible } from '../format.ts';
import type { DryRunView } from './action.tsx';
import { Notice } from './layout.tsx';
import { InVhost, Name } from './names.tsx';
import { type Column, Table } from './table.tsx';

const identify = ({ vhost, queue, cause }: LossJson): string => JSON.stringify([vhost, queue, cause]);

const COLUMNS: Column<LossJson>[] = [
  { title: 'Queue', cell: ({ queue, vhost }) => [<Name of={queue} />, <InVhost of={vhost} />] },
  {
    title: 'Messages',
    isNumber: true,
    cell: ({ messages }) => (messages === undefined ? 'unknown' : count(messages)),
  },
  {
    title: 'Why',
    cell: ({ detail, policy, operatorPolicy }) => {
      const names = [policy, operatorPolicy].filter((name) => name !== undefined);
      return [visible(detail), names.length > 0 && <p class="note">under {visible(names.join(' and '))}</p>];
    },
  },
];

function Losses({ losses }: { losses: readonly LossJson[] }): VNode {
  if (losses.length === 0) return <Notice>No queue would lose a message.</Notice>;
  const queues = new Set(losses.map(({ vhost, queue }) => JSON.stringify([vhost, queue])));
  const known = sum(losses, ({ messages = 0 }) => messages);
  const isCounted = losses.every(({ messages }) => messages !== undefined);
  const amount = isCounted
    ? countOf(known, 'message')
    : `an unknown number of messages${known > 0 ? `, and at least ${count(known)}` : ''}`;
  return (
    <>
      <Notice tone="bad">
        {countOf(queues.size, 'queue')} would lose {amount}.
      </Notice>
      <Table columns={COLUMNS} rows={losses} identify={identify} empty="" most={5} />
    </>
  );
}

export function previewOfLosses(losses: readonly LossJson[], remarks = ''): DryRunView {
  return {
    view: [remarks && <p>{visible(remarks)}</p>, <Losses losses={losses} />],
    destroys: new Map(losses.map((loss) => [identify(loss), loss.messages ?? Infinity])),
  };
}
