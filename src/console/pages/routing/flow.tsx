// The picture of an exchange's traffic. Ribbons are drawn, and labels are ordinary text and links laid over them.
import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { KeyTrafficJson } from '../../../http/answers.ts';
import type { VhostAndName } from '../../api/types.ts';
import { rate, visible } from '../../format.ts';
import { Badge } from '../../parts/layout.tsx';
import { Key, Name, ReachedLink } from '../../parts/names.tsx';
import { hrefOf, setOptions } from '../../route.ts';
import { type Box, layOut, type Ribbon } from './flow-layout.ts';

type Edges = readonly (readonly [left: number, right: number] | undefined)[];

/** The edges of each column, in percent of the width. A phone has no room for the producers. */
const WIDE: Edges = [
  [0, 12],
  [28, 50],
  [82, 100],
];
const NARROW: Edges = [undefined, [0, 52], [68, 100]];
const PHONE = matchMedia('(width < 760px)');

const edgesOf = (column: number): Edges[number] => (PHONE.matches ? NARROW : WIDE)[column];
const isShown = ({ column }: Box): boolean => edgesOf(column) !== undefined;

interface FlowProps {
  readonly exchange: VhostAndName;
  readonly keys: readonly KeyTrafficJson[];
  readonly catchAlls: ReadonlySet<string>;
  /** The queues that the key typed into the form would reach. */
  readonly reached: readonly string[] | undefined;
}

export function Flow(props: FlowProps): VNode {
  const { keys, catchAlls, reached } = props;
  const { boxes, ribbons, height } = layOut(keys, catchAlls);
  const [pointedId, setPointed] = useState<string | undefined>(undefined);
  const pointed = boxes.find(({ id }) => id === pointedId);
  const toneOf = ({ kind, name }: Box): string => {
    if (kind === 'unroutable') return 'bad';
    return kind === 'queue' && catchAlls.has(name) ? 'warn' : '';
  };
  const isPassedOver = ({ column, kind, name }: Box): boolean =>
    reached !== undefined &&
    column === 2 &&
    (kind === 'queue' ? !reached.includes(name) : reached.length > 0);
  const isFaint = ({ from, to }: Ribbon): boolean =>
    pointed === undefined ? isPassedOver(to) : from !== pointed && to !== pointed;
  return (
    <div class="flow">
      <div class="heads note" aria-hidden="true">
        {['Producers', 'Routing keys', 'Queues'].map(
          (title, column) => edgesOf(column) && <span style={spanOf(column)}>{title}</span>,
        )}
      </div>
      <div class="picture" style={{ height: `${height}px` }}>
        <svg viewBox={`0 0 100 ${height}`} preserveAspectRatio="none" aria-hidden="true">
          {ribbons
            .filter(({ from }) => isShown(from))
            .map((ribbon) => (
              <path d={outlineOf(ribbon)} class={`${toneOf(ribbon.to)} ${isFaint(ribbon) ? 'faint' : ''}`} />
            ))}
        </svg>
        {boxes.filter(isShown).map((box) => (
          <div
            key={box.id}
            class={`box column-${box.column} ${toneOf(box)} ${isPassedOver(box) ? 'faint' : ''}`}
            style={{ ...spanOf(box.column), top: `${box.top + box.height / 2}px`, height: `${box.height}px` }}
            onPointerEnter={() => setPointed(box.id)}
            onPointerLeave={() => setPointed(undefined)}
            onFocusIn={() => setPointed(box.id)}
            onFocusOut={() => setPointed(undefined)}
          >
            <div class="label" title={visible(box.name)}>
              <Label box={box} {...props} />
            </div>
          </div>
        ))}
      </div>
    </div>
  );
}

function Label({ box, exchange, catchAlls }: FlowProps & { box: Box }): VNode {
  const { kind, name, rate: perSecond, isGuess } = box;
  const { vhost } = exchange;
  const held = hrefOf({ section: 'held', vhost, options: { reason: 'unroutable', exchange: exchange.name } });
  const titles = {
    producer: <Name of={name} />,
    key: (
      <button onClick={() => setOptions({ key: name })}>
        <Key of={name} />
      </button>
    ),
    queue: <ReachedLink vhost={vhost} name={name} options={{ tab: 'bindings', exchange: exchange.name }} />,
    unroutable: <a href={held}>No queue</a>,
    others: <span>{name} others</span>,
  };
  return (
    <>
      {titles[kind]}
      <span class="note">
        {isGuess ? 'shares a key' : rate(perSecond)}{' '}
        {kind === 'queue' && catchAlls.has(name) && <Badge tone="warn">catch-all</Badge>}
        {kind === 'unroutable' && <Badge tone="bad">unroutable</Badge>}
      </span>
    </>
  );
}

function spanOf(column: number): { left: string; width: string } {
  const [left, right] = edgesOf(column)!;
  return { left: `${left}%`, width: `${right - left}%` };
}

function outlineOf({ from, to, fromY, toY, width }: Ribbon): string {
  const [left, right] = [edgesOf(from.column)![1], edgesOf(to.column)![0]];
  const middle = (left + right) / 2;
  const [a, b, c, d] = [fromY - width / 2, toY - width / 2, toY + width / 2, fromY + width / 2];
  return `M${left},${a} C${middle},${a} ${middle},${b} ${right},${b} V${c} C${middle},${c} ${middle},${d} ${left},${d} Z`;
}
