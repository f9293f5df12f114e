// A stream or a Pulsar topic: its log on a timeline, with each reader's position.
import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { QueueJson, SubscriptionJson, TimelineJson } from '../../http/answers.ts';
import { path } from '../api/client.ts';
import type { VhostAndName } from '../api/types.ts';
import { SLOW_MS, useGet } from '../api/use-load.ts';
import { count, countOf, duration, moment } from '../format.ts';
import { HistoryCharts } from '../parts/history.tsx';
import { Badge, Card, Empty, Loaded } from '../parts/layout.tsx';
import { Name } from '../parts/names.tsx';
import { Consumers } from './consumers.tsx';
import { toneOfLag } from './queues.tsx';
import { Seek, Unsubscribe } from './subscription-actions.tsx';

const SHOWN_AT_FIRST = 20;

interface ReaderProps extends TimelineJson {
  readonly stream: VhostAndName;
  readonly reader: SubscriptionJson;
}

export function StreamActivity(stream: QueueJson): VNode {
  const base = path`keyway/queues/${stream.vhost}/${stream.name}`;
  const timeline = useGet<TimelineJson>(`${base}/timeline?intervals=90`, SLOW_MS);
  const subscriptions = useGet<SubscriptionJson[]>(`${base}/subscriptions`);
  const [shown, setShown] = useState(SHOWN_AT_FIRST);
  // Sorted by whole minutes of lag, so that readers that keep up do not change places all the time.
  const minutesOf = ({ lagSeconds }: SubscriptionJson): number => Math.floor(lagSeconds / 60);
  const readers = (subscriptions.data ?? []).toSorted((a, b) => minutesOf(b) - minutesOf(a));
  const drawn = readers.slice(0, shown);
  return (
    <>
      <Card title="Timeline" note="What the log keeps, and how far each reader has come.">
        <Loaded load={timeline}>
          {({ marks }) => (
            <div class="timeline">
              <Log marks={marks} />
              <Loaded load={subscriptions}>
                {() =>
                  drawn.map((reader, index) => (
                    <Reader
                      key={
                        reader.isNamed || reader.isStoredOffset
                          ? `${reader.isNamed} ${reader.subscription}`
                          : index
                      }
                      {...{ stream, reader, marks }}
                    />
                  ))
                }
              </Loaded>
              {subscriptions.data?.length === 0 && (
                <Empty>It has no subscription, and nobody is reading.</Empty>
              )}
              {readers.length > shown && (
                <button class="small" onClick={() => setShown(shown + 100)}>
                  Show more of {count(readers.length)}
                </button>
              )}
            </div>
          )}
        </Loaded>
      </Card>
      {drawn
        .filter(({ dispatch, consumers }) => dispatch === 'key-shared' && consumers.length > 0)
        .map((reader) => (
          <Card key={reader.subscription} title={`Keys in ${reader.subscription}`}>
            <Consumers {...reader} />
          </Card>
        ))}
      <HistoryCharts vhost={stream.vhost} queue={stream} />
    </>
  );
}

function Log({ marks }: TimelineJson): VNode {
  const [first, last] = [marks[0], marks.at(-1)!];
  const amounts = marks.slice(1).map(({ offset }, index) => offset - marks[index].offset);
  const most = Math.max(1, ...amounts);
  return (
    <div class="lane log">
      <div>
        <strong>The log</strong>
        <p class="note">
          {amounts.length === 0 ? 'is empty' : `offsets ${count(first.offset)} to ${count(last.offset - 1)}`}
        </p>
      </div>
      <div class="span">
        <div class="bars" role="img" aria-label="How many messages arrived at each time">
          {amounts.map((amount, index) => (
            <span
              style={{ height: `${(100 * amount) / most}%` }}
              title={`${moment(marks[index].time)}: ${countOf(amount, 'message')} from offset ${count(marks[index].offset)}`}
            />
          ))}
        </div>
        <div class="ends note">
          <time>{moment(first.time)}</time>
          <time>{moment((first.time + last.time) / 2)}</time>
          <span>now</span>
        </div>
      </div>
    </div>
  );
}

function Reader({ stream, reader, marks }: ReaderProps): VNode {
  const { subscription, isNamed, dispatch, consumers, offset, lag, lagSeconds, missed } = reader;
  const target = { vhost: stream.vhost, name: stream.name, subscription };
  const behind = Math.min(100, (100_000 * lagSeconds) / Math.max(1, marks.at(-1)!.time - marks[0].time));
  const isStuck = consumers.some(({ stalestKey }) => stalestKey?.isStuck);
  const tone = isStuck ? 'bad' : toneOfLag(lagSeconds);
  const traits = reader.isStoredOffset
    ? ['stored offset']
    : [isNamed ? dispatch : 'passing', countOf(consumers.length, 'consumer')];
  return (
    <div class="lane" role="group" aria-label={subscription}>
      <div>
        <Name of={subscription} /> {isStuck && <Badge tone="bad">stuck key</Badge>}{' '}
        {missed > 0 && <Badge tone="warn">{count(missed)} expired unread</Badge>}
        <p class="note">{traits.filter(Boolean).join(' · ')}</p>
      </div>
      <div class={`span track ${tone ?? ''}`} title={`At offset ${count(offset)}`}>
        <span style={{ width: `${behind}%` }} />
      </div>
      <div class="number">
        <strong class={tone}>
          {lag === 0 ? 'caught up' : (reader.isEstimate ? '≥ ' : '') + duration(lagSeconds)}
        </strong>
        <p class="note">{lag === 0 ? `at ${count(offset)}` : `${count(lag)} behind`}</p>
      </div>
      <div class="actions">
        {isNamed && <Seek {...target} />}
        {(isNamed || reader.isStoredOffset) && <Unsubscribe {...target} />}
      </div>
    </div>
  );
}
