import { z } from '@hono/zod-openapi';
import { Queue } from '../../broker/queues/queue.ts';
import type { Exchange } from '../../broker/topology/exchange.ts';
import { AmqpMessage } from '../../protocols/amqp091/format/amqp-message.ts';
import { NO_BYTES } from '../../support/bytes/bytes.ts';
import { invalid, readExactBody } from '../body.ts';
import { outsideEdit } from '../edits.ts';
import { shortTextShape } from '../fields.ts';
import { EncodedProperties } from '../message-json.ts';
import { managed } from '../vhost-scope.ts';
import { component, defineRoute, ExchangeName, json, type KeywayApi } from './api.ts';

const Names = z.array(z.string());

const Request = z.strictObject({
  key: shortTextShape,
  headers: z.record(z.string(), z.unknown()).optional(),
});

const Trial = component('Trial', {
  queues: Names,
  via: Names.describe('The further exchanges that the message would pass, including alternate exchanges'),
  byHeaders: Names.describe('The exchanges on the way that route by more than the key'),
  byChance: Names.describe(
    'The exchanges on the way that choose at random, so that another trial may differ',
  ),
  missedBy: Names.describe('Narrowed queues for which the message would be held as missed'),
  isDelayed: z
    .boolean()
    .describe('The message would wait in a delayed exchange, and be routed on from there later'),
  held: z.enum(['all', 'persistent', 'none']).describe('Which messages are held if they reach no queue'),
  breach: z
    .object({ nearest: z.string(), isRefused: z.boolean() })
    .optional()
    .describe("The key is outside the exchange's contract"),
});

const route = defineRoute({
  method: 'post',
  path: '/exchanges/{vhost}/{name}/route',
  summary: 'Where a message would go. Nothing is published or counted.',
  middleware: [outsideEdit],
  request: {
    params: z.object({ vhost: z.string(), name: ExchangeName }),
    body: { required: true, ...json('The routing key and headers', Request) },
  },
  responses: { 200: json('Where the message would go', Trial) },
});

export type RouteTrialJson = z.infer<typeof Trial>;

export function addTrialRoute(api: KeywayApi): void {
  api.openapi(route, async (c) => {
    const { key, headers } = await readExactBody(c, Request);
    const session = managed.session(c);
    const exchange = session.exchange(c.req.valid('param').name, 'read');
    session.rights.checkKey('read', exchange, key);
    const properties = EncodedProperties.safeParse({ headers });
    if (!properties.success) throw invalid(properties.error);
    const routingKey = Buffer.from(key);
    const parts = { exchange: exchange.name, routingKey, properties: properties.data, body: NO_BYTES };
    const message = new AmqpMessage().copy(parts);
    message.admit();
    const { router } = session.vhost;
    const { inboxes, missedTargets } = router.resolve(exchange, message);
    const queues = inboxes.filter((inbox) => inbox instanceof Queue);
    const { contract, holdsUnroutable } = exchange;
    const passed = router.exchangesPassed(exchange, message);
    const answer: RouteTrialJson = {
      queues: namesOf(queues),
      via: namesOf(passed),
      byHeaders: namesOf([exchange, ...passed].filter(readsHeaders)),
      byChance: namesOf([exchange, ...passed].filter(({ routingType }) => routingType === 'x-local-random')),
      missedBy: namesOf(missedTargets),
      isDelayed: queues.length < inboxes.length,
      held: holdsUnroutable === undefined ? 'persistent' : holdsUnroutable ? 'all' : 'none',
      breach:
        contract === undefined || contract.allows(routingKey)
          ? undefined
          : { nearest: contract.nearest(key), isRefused: contract.isEnforced },
    };
    return c.json(answer, 200);
  });
}

function readsHeaders({ routingType, delayed, definition }: Exchange): boolean {
  return routingType === 'headers' || delayed !== undefined || definition.arguments.has('hash-header');
}

function namesOf(items: readonly { name: string }[]): string[] {
  return items.map(({ name }) => name).sort();
}
