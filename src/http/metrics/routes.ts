import { Hono } from 'hono';
import type { Queue } from '../../broker/queues/queue.ts';
import { archiveUsageOf } from '../../storage/archive/archive-usage.ts';
import { Pacer } from '../../support/async/pacer.ts';
import { requireRole } from '../authentication.ts';
import type { Env, HttpContext } from '../context.ts';
import { inChunks, streamText } from '../stream-text.ts';
import { BROKER_SERIES } from './broker-series.ts';
import { type BrokerState, readBrokerState } from './broker-state.ts';
import { type CountFindings, findingCounter } from './finding-counts.ts';
import { LINK_SERIES } from './link-series.ts';
import { QUEUE_SERIES, type QueueState } from './queue-series.ts';
import { ROUTING_SERIES } from './routing-series.ts';
import { readRoutingState } from './routing-state.ts';
import { formatHeader, formatLabels, formatSample, samplesOf, type Series } from './series.ts';

const CONTENT_TYPE = 'text/plain; version=0.0.4; charset=utf-8';
const STEPS_PER_QUEUE = 100;
const STEPS_PER_LINE = 30;

export function metricsRoutes(context: HttpContext): Hono<Env> {
  const countFindings = findingCounter(context.broker);
  return new Hono<Env>()
    .use(requireRole('monitoring'))
    .get('/', (c) => streamText(c, CONTENT_TYPE, scrape(context, countFindings, 'aggregated')))
    .get('/per-object', (c) => streamText(c, CONTENT_TYPE, scrape(context, countFindings, 'per-object')));
}

async function* scrape(
  context: HttpContext,
  countFindings: CountFindings,
  endpoint: 'aggregated' | 'per-object',
): AsyncGenerator<string> {
  const pacer = new Pacer(context.broker.clock);
  const state = await readBrokerState(context, endpoint, pacer);
  const paced = (lines: Iterable<string>): AsyncGenerator<string> => inChunks(lines, pacer, STEPS_PER_LINE);
  yield* paced(formatAll(BROKER_SERIES, state));
  yield* paced(formatAll(ROUTING_SERIES, await readRoutingState(context.broker, countFindings, pacer)));
  yield* paced(formatAll(LINK_SERIES, await context.broker.links.list()));
  await pacer.pause();
  const queues = readQueues(state, pacer);
  if (endpoint === 'aggregated') return yield await combined(queues);
  const rows: QueueRow[] = [];
  for await (const each of queues)
    rows.push([each, formatLabels({ vhost: each.vhost, queue: each.queue.name })]);
  yield* paced(perObject(rows));
}

function* formatAll<State>(all: readonly Series<State>[], state: State): Generator<string> {
  for (const series of all) {
    yield formatHeader(series);
    for (const sample of samplesOf(series.read(state))) yield formatSample(series.name, sample);
  }
}

type QueueRow = readonly [state: QueueState, labels: string];
type Queues = AsyncIterable<QueueState & { readonly vhost: string }>;

async function* readQueues({ vhosts }: BrokerState, pacer: Pacer): Queues {
  for (const vhost of vhosts) {
    for (const queue of vhost.queues.values()) {
      if (queue.isHere && !queue.log.isDropped) {
        const usage = queue.type === 'stream' ? archiveUsageOf(queue.log) : undefined;
        yield { vhost: vhost.name, queue, usage, lags: await lagsOf(queue) };
      }
      if (pacer.step(STEPS_PER_QUEUE)) await pacer.pause();
    }
  }
}

/** A queue logs its own read failure, which must not fail the whole scrape. */
function lagsOf(queue: Queue): Promise<QueueState['lags']> {
  return queue.lag().catch(() => []);
}

async function combined(queues: Queues): Promise<string> {
  const all = QUEUE_SERIES.flatMap(({ combine, ...series }) =>
    combine ? { series, combine, value: 0 } : [],
  );
  for await (const state of queues) {
    for (const each of all)
      for (const [, value] of samplesOf(each.series.read(state)))
        each.value = each.combine(each.value, value);
  }
  return all
    .map(({ series, value }) => formatHeader(series) + formatSample(series.name, [{}, value]))
    .join('');
}

/** Prometheus needs the lines of a series together, so the queues are visited once for each series. */
function* perObject(rows: readonly QueueRow[]): Generator<string> {
  for (const series of QUEUE_SERIES) {
    yield formatHeader(series);
    for (const [state, labels] of rows)
      yield samplesOf(series.read(state))
        .map((sample) => formatSample(series.name, sample, labels))
        .join('');
  }
}
