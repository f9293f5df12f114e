import { z } from '@hono/zod-openapi';
import { surveyBacklog } from '../../insight/backlog-survey.ts';
import { gatherCensus } from '../../insight/cluster-census.ts';
import type { HttpContext } from '../context.ts';
import { onQueueNode } from '../owners.ts';
import { managed } from '../vhost-scope.ts';
import { component, defineRoute, ExchangeName, json, type KeywayApi } from './api.ts';
import { answerJob, jobResponses } from './jobs.ts';

/** A longer backlog is sampled. */
const MOST_SURVEYED = 200_000;

export const WindowName = z.enum(['minute', 'hour', 'day']);

const Time = z.number().describe('Milliseconds since the epoch');

const KeyShare = z.object({
  key: z.string().describe('Empty for untagged messages'),
  isShape: z.boolean().describe('The key is a pattern that stands for many'),
  messages: z.int(),
  bytes: z.int().describe('The size of the bodies'),
  percent: z.number().describe('The share of all the messages'),
});

const KeyTraffic = KeyShare.extend({
  isEstimate: z.boolean().describe('Some keys, producers or queues could not be told apart or kept'),
  rate: z.number().describe('Messages a second'),
  unroutable: z.int().describe('Messages that reached no queue'),
  lastSeen: Time,
  producers: z.array(z.string()).readonly(),
  queues: z.array(z.string()).readonly(),
});

const Breach = z.object({
  producer: z.string(),
  messages: z.int(),
  lastSeen: Time,
  key: z.string().describe('One of the keys that the producer used'),
  nearest: z.string().describe('The legal pattern that is nearest to that key'),
  keys: z
    .array(z.object({ key: z.string(), messages: z.int(), nearest: z.string() }))
    .describe("The producer's first 10 illegal keys on each node. The rest of `messages` had other keys"),
});

const Traffic = component('Traffic', {
  exchange: z.string(),
  window: WindowName,
  since: Time.describe('When the census began, in milliseconds since the epoch'),
  keys: z.array(KeyTraffic).describe('The busiest first'),
  contract: z
    .object({
      patterns: z.array(z.string()).readonly(),
      mode: z.enum(['observe', 'enforce']),
      breaches: z.array(Breach).describe('By producer, the latest first, whatever the window'),
    })
    .nullable(),
});

const Backlog = component('Backlog', {
  queue: z.string(),
  messages: z.int(),
  isEstimate: z.boolean().describe('The backlog is long, so the counts are scaled up from a sample'),
  keys: z.array(KeyShare).describe('The most frequent first'),
});

const traffic = defineRoute({
  method: 'get',
  path: '/exchanges/{vhost}/{name}/traffic',
  summary: "An exchange's routing keys, with their producers and queues, and the breaches of its contract",
  request: {
    params: z.object({ vhost: z.string(), name: ExchangeName }),
    query: z.object({ window: WindowName.default('hour') }),
  },
  responses: { 200: json('The keys that the user may read', Traffic) },
});

const backlog = defineRoute({
  method: 'get',
  path: '/queues/{vhost}/{name}/backlog',
  middleware: [onQueueNode],
  summary: 'Which keys make up what a queue has not had acked, or what a stream keeps',
  responses: jobResponses('The keys of the backlog', Backlog),
});

export type TrafficJson = z.infer<typeof Traffic>;
export type KeyTrafficJson = z.infer<typeof KeyTraffic>;
export type BacklogJson = z.infer<typeof Backlog>;

export function addTrafficRoutes(api: KeywayApi, { broker }: HttpContext): void {
  api.openapi(traffic, async (c) => {
    const { window } = c.req.valid('query');
    const session = managed.session(c);
    const exchange = session.exchange(c.req.valid('param').name, 'read');
    const observed = await gatherCensus(broker, session.vhost, exchange, window);
    const { name, contract } = exchange;
    const readable = session.rights.readableKeys(name);
    const isReadable = ({ key }: { key: string }): boolean => readable?.test(key) !== false;
    const rows = observed.rows(window, broker.clock.now()).filter(isReadable);
    const total = rows.reduce((sum, { messages }) => sum + messages, 0);
    const answer: TrafficJson = {
      exchange: name,
      window,
      since: observed.since,
      keys: rows.map((row) => ({ ...row, percent: (100 * row.messages) / total })),
      contract:
        contract === undefined
          ? null
          : {
              patterns: contract.patterns,
              mode: contract.isEnforced ? 'enforce' : 'observe',
              breaches: observed.breaches.filter(isReadable).map((breach) => ({
                ...breach,
                nearest: contract.nearest(breach.key),
                keys: Array.from(breach.keys ?? [], ([key, messages]) => ({
                  key,
                  messages,
                  nearest: contract.nearest(key),
                })).filter(isReadable),
              })),
            },
    };
    return c.json(answer, 200);
  });
  api.openapi(backlog, (c) =>
    answerJob<BacklogJson>(c, broker, async () => {
      const queue = managed.session(c).queue(c.req.param('name'), 'read');
      const { messages, isEstimate, keys } = await surveyBacklog(queue, MOST_SURVEYED);
      return { queue: queue.name, messages, isEstimate, keys };
    }),
  );
}
