import { createRoute, z } from '@hono/zod-openapi';
import { policyShape } from '../../broker/definitions/shapes.ts';
import type { HttpContext } from '../context.ts';
import { outsideEdit } from '../edits.ts';
import { POLICY_KINDS, putPolicy } from '../rabbitmq/policies.ts';
import { Reach } from '../reach.ts';
import { FAILURES, json, type KeywayApi, path } from './api.ts';

const Overlap = z
  .object({
    policy: z.string().describe('The other policy'),
    keys: z
      .array(z.string())
      .readonly()
      .describe('The keys that the losing policy sets and the winning one does not'),
    count: z.int().describe('How many queues and exchanges both match'),
    examples: z.array(z.string()),
  })
  .meta({ id: 'Overlap' });

const Body = policyShape.extend({ definition: z.record(z.string(), z.unknown()) });

const Report = z
  .object({
    isNew: z.boolean(),
    appliesTo: z.int().describe('How many queues and exchanges it now holds for'),
    displaces: z.array(Overlap).readonly(),
    outrankedBy: z.array(Overlap).readonly(),
    warnings: z.array(z.string()).readonly(),
  })
  .meta({ id: 'PolicyReport' });

export function addPolicyRoutes(api: KeywayApi, { broker }: HttpContext): void {
  const reach = new Reach(broker, 'administrator');
  for (const { path: kind, isOperator, guard } of POLICY_KINDS) {
    const route = createRoute({
      method: 'put',
      path: `/${kind}/{vhost}/{name}`,
      summary: `Set ${isOperator ? 'an operator' : 'a'} policy, and report what it displaces`,
      middleware: [guard, outsideEdit],
      request: { params: path('vhost', 'name'), body: json("As for RabbitMQ's route", Body) },
      responses: { 200: json('Its effect', Report), ...FAILURES },
    });
    api.openapi(route, async (c) => c.json(await putPolicy(c, broker, reach, isOperator), 200));
  }
}
