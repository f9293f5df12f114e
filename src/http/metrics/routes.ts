import { Hono } from 'hono';
import type { Queue } from '../../broker/queues/queue.ts';
import type { VirtualHost } from '../../broker/virtual-host.ts';
import { archiveUsageOf } from '../../storage/archive/archive-usage.ts';
import { Pacer } from '../../support/async/pacer.ts';
import { requireRole } from '../authentication.ts';
import type { Env, HttpContext } from '../context.ts';
import { inChunks, streamText } from '../stream-text.ts';
import { vhostsNamed } from '../vhost-scope.ts';
import { BROKER_SERIES } from './broker-series.ts';
import { readBrokerState } from './broker-state.ts';
import {
  channelsIn,
  connectionsIn,
  type DetailedSeries,
  exchangesIn,
  type Labelled,
  seriesOfFamilies,
} from './detailed.ts';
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
    .get('/per-object', (c) => streamText(c, CONTENT_TYPE, scrape(context, countFindings, 'per-object')))
    .get('/detailed', (c) => {
      const series = seriesOfFamilies(c.req.queries('family') ?? []);
      return streamText(
        c,
        CONTENT_TYPE,
        scrapeDetailed(context, series, c.req.queries('vhost'), c.req.queries('queue')),
      );
    });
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
  const queues = readQueues(state.vhosts, pacer);
  if (endpoint === 'aggregated') return yield await combined(queues);
  yield* perObject(QUEUE_SERIES, queues, pacer);
}

/** With no names, every virtual host or every queue is wanted. */
async function* scrapeDetailed(
  context: HttpContext,
  series: DetailedSeries,
  vhostNames: string[] | undefined,
  queueNames: string[] | undefined,
): AsyncGenerator<string> {
  const pacer = new Pacer(context.broker.clock);
  const state = await readBrokerState(context, 'detailed', pacer);
  const vhosts =
    vhostNames === undefined ? state.vhosts : vhostsNamed(context.broker, [...new Set(vhostNames)]);
  yield* inChunks(formatAll(series.broker, state), pacer, STEPS_PER_LINE);
  yield* perObject(
    series.vhosts,
    vhosts.map((vhost) => [vhost, { vhost: vhost.name }]),
    pacer,
  );
  yield* perObject(series.exchanges, exchangesIn(vhosts), pacer);
  yield* perObject(series.connections, connectionsIn(vhosts), pacer);
  yield* perObject(series.channels, channelsIn(vhosts), pacer);
  yield* perObject(series.queues, readQueues(vhosts, pacer, queueNames && new Set(queueNames)), pacer);
}

function* formatAll<State>(all: readonly Series<State>[], state: State): Generator<string> {
  for (const series of all) {
    yield formatHeader(series);
    for (const sample of samplesOf(series.read(state))) yield formatSample(series.name, sample);
  }
}

type Queues = AsyncIterable<Labelled<QueueState>>;

async function* readQueues(vhosts: readonly VirtualHost[], pacer: Pacer, only?: ReadonlySet<string>): Queues {
  for (const vhost of vhosts) {
    for (const queue of vhost.queues.values()) {
      if (queue.isHere && !queue.log.isDropped && only?.has(queue.name) !== false) {
        const usage = queue.type === 'stream' ? archiveUsageOf(queue.log) : undefined;
        yield [
          { queue, usage, lags: await lagsOf(queue) },
          { vhost: vhost.name, queue: queue.name },
        ];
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
  for await (const [state] of queues) {
    for (const each of all)
      for (const [, value] of samplesOf(each.series.read(state)))
        each.value = each.combine(each.value, value);
  }
  return all
    .map(({ series, value }) => formatHeader(series) + formatSample(series.name, [{}, value]))
    .join('');
}

/** Prometheus needs the lines of a series together, so the subjects are visited once for each series. */
async function* perObject<Subject>(
  all: readonly Series<Subject>[],
  subjects: Iterable<Labelled<Subject>> | AsyncIterable<Labelled<Subject>>,
  pacer: Pacer,
): AsyncGenerator<string> {
  if (all.length === 0) return;
  const rows: [subject: Subject, labels: string][] = [];
  for await (const [subject, labels] of subjects) {
    rows.push([subject, formatLabels(labels)]);
    if (pacer.step(STEPS_PER_LINE)) await pacer.pause();
  }
  function* lines(): Generator<string> {
    for (const series of all) {
      yield formatHeader(series);
      for (const [subject, labels] of rows)
        yield samplesOf(series.read(subject))
          .map((sample) => formatSample(series.name, sample, labels))
          .join('');
    }
  }
  yield* inChunks(lines(), pacer, STEPS_PER_LINE);
}
