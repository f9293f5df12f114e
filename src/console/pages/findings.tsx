// The doctor's findings, each with a link to the view where it can be fixed.
import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { FindingJson } from '../../http/answers.ts';
import { useEachVhost } from '../api/account.ts';
import { path } from '../api/client.ts';
import { count, exchangeLabel, visible } from '../format.ts';
import { Badge, Card, Empty, Loaded, type Tone } from '../parts/layout.tsx';
import { ExchangeLink, InVhost, Name, QueueLink } from '../parts/names.tsx';
import { AllClear, OmittedVhosts } from '../parts/sight.tsx';
import { hrefOf, type PageRoute } from '../route.ts';

const SHOWN_AT_FIRST = 12;

type LinkTarget = (finding: FindingJson) => Omit<PageRoute, 'vhost'>;

const toSubject: LinkTarget = ({ subject, subjectKind }) => ({
  section: `${subjectKind}s`,
  name: exchangeLabel(subject),
});
const toBindings: LinkTarget = ({ subject, exchange }) => ({
  section: 'queues',
  name: subject,
  options: { tab: 'bindings', exchange },
});
const toHeld: LinkTarget = ({ kind, subject, subjectKind }) => ({
  section: 'held',
  options: { reason: kind, [subjectKind]: exchangeLabel(subject) },
});
const toQueues: LinkTarget = () => ({ section: 'queues' });
const toLinks: LinkTarget = () => ({ section: 'links' });
const toPolicy: LinkTarget = ({ subject }) => ({
  section: 'queues',
  name: subject,
  options: { tab: 'settings' },
});

/** The kinds of finding in the doctor's order, the most urgent first. */
const KINDS = new Map<FindingJson['kind'], [tone: Tone | undefined, label: string, targetOf: LinkTarget]>([
  ['alarm', ['bad', 'See the queues', toQueues]],
  ['suspended', ['bad', 'See the queues', toQueues]],
  ['nats-server', ['bad', 'See the queues', toQueues]],
  ['replicas', ['bad', 'See the queues', toQueues]],
  ['nats-space', ['bad', 'See the queues', toQueues]],
  ['node-down', ['bad', 'See its queues', toQueues]],
  ['feature-level', ['warn', 'See the queues', toQueues]],
  ['certificate', ['bad', 'See the queues', toQueues]],
  ['archive', ['bad', 'See the queues', toQueues]],
  ['archive-damage', ['bad', 'See the stream', toSubject]],
  ['no-archive', ['bad', 'See the stream', toSubject]],
  ['unreadable', ['bad', 'Open', toSubject]],
  ['missed', ['bad', 'Undo the change', toBindings]],
  ['undelivered', ['bad', 'See what waits', toHeld]],
  ['unroutable', ['bad', 'Replay or drop', toHeld]],
  ['link', ['bad', 'See the link', toLinks]],
  ['archive-behind', ['bad', 'See the stream', toSubject]],
  ['poison', ['bad', 'Replay or drop', toHeld]],
  ['stuck-key', ['bad', 'Free the key', toSubject]],
  ['lagging', ['warn', 'See consumers', toSubject]],
  ['dominated-backlog', ['warn', 'Take fair turns', toSubject]],
  ['contract', ['warn', 'See breaches', toSubject]],
  ['catch-all', [undefined, 'Narrow it', toBindings]],
  ['unused-binding', [undefined, 'Edit bindings', toBindings]],
  ['archive-borrowed', [undefined, 'See the stream', toSubject]],
  ['no-retention', [undefined, 'Set a limit', toPolicy]],
]);
const RANKS = [...KINDS.keys()];

export function Findings(): VNode {
  const load = useEachVhost<FindingJson>((vhost) => path`keyway/doctor/${vhost}`);
  const [shown, setShown] = useState(SHOWN_AT_FIRST);
  const total = load.data?.rows.length ?? 0;
  return (
    <Card
      title="Needs attention"
      actions={total > 0 && <span class="note">{count(total)} found by doctor</span>}
    >
      <Loaded load={load}>
        {({ rows }) => (
          <>
            {rows.length === 0 && (
              <Empty>
                <AllClear need="readsAll" text="Doctor finds nothing wrong." />
              </Empty>
            )}
            <ul class="findings">
              {rows
                .toSorted((a, b) => RANKS.indexOf(a.kind) - RANKS.indexOf(b.kind))
                .slice(0, shown)
                .map((finding) => (
                  <Row {...finding} />
                ))}
            </ul>
            {total > shown && (
              <button class="small" onClick={() => setShown(shown + 100)}>
                Show more
              </button>
            )}
            <OmittedVhosts {...load.data!} />
          </>
        )}
      </Loaded>
    </Card>
  );
}

function Row(finding: FindingJson & { vhost: string }): VNode {
  const { kind, vhost, subject, subjectKind, detail, fix } = finding;
  const [tone, label, targetOf] = KINDS.get(kind) ?? ['warn', 'Open', toSubject];
  const Link = subjectKind === 'queue' ? QueueLink : ExchangeLink;
  return (
    <li>
      <h3>
        <Badge tone={tone}>{kind}</Badge>
        {subjectKind !== 'queue' && subjectKind !== 'exchange' ? (
          <Name of={subject} />
        ) : (
          <Link vhost={vhost} name={subject} />
        )}
        <InVhost of={vhost} />
      </h3>
      <a class="button small" href={hrefOf({ ...targetOf(finding), vhost })}>
        {label}
      </a>
      <p>{visible(detail)}</p>
      <code>{visible(fix)}</code>
    </li>
  );
}
