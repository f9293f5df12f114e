import { z } from '@hono/zod-openapi';
import { hasRole } from '../../broker/access/users.ts';
import { isCommit } from '../../broker/transactions/status.ts';
import type { OpenTransaction } from '../../broker/transactions/transactions.ts';
import type { Clock } from '../../support/clock.ts';
import { checkRole } from '../authentication.ts';
import type { HttpContext } from '../context.ts';
import { outsideEdit } from '../edits.ts';
import { badRequest, found } from '../errors.ts';
import { component, defineRoute, json, type KeywayApi } from './api.ts';

const IN_QUEUE = { vhost: z.string(), queue: z.string(), messages: z.int() };

const Transaction = component('Transaction', {
  id: z.string().describe("A decimal number. Pulsar's clients show it as (0,ID)"),
  user: z.string(),
  protocol: z
    .string()
    .describe("The client's protocol. Only Pulsar's transactions are listed before their commit"),
  state: z
    .enum(['open', 'committing', 'aborting'])
    .describe('After `open`, the outcome is decided, and some journal has yet to carry it out'),
  openedAt: z.iso.datetime(),
  expiresAt: z.iso.datetime().describe('When the transaction is aborted if it is still open'),
  sends: z.array(z.object(IN_QUEUE)).describe('Messages that no reader sees before the commit'),
  acks: z
    .array(
      z.object({ ...IN_QUEUE, subscription: z.string().describe('Empty for a classic or quorum queue') }),
    )
    .describe('Messages that go to no consumer unless the transaction is aborted'),
});

export type TransactionJson = z.infer<typeof Transaction>;

const list = defineRoute({
  method: 'get',
  path: '/transactions',
  summary:
    "The transactions that have not ended: everyone's for a monitoring user, and otherwise the user's own",
  responses: { 200: json('The oldest first', z.array(Transaction)) },
});

const abort = defineRoute({
  method: 'delete',
  path: '/transactions/{id}',
  middleware: [outsideEdit],
  summary: 'Abort an open transaction',
  responses: { 204: { description: 'It is aborted' } },
});

export function addTransactionRoutes(api: KeywayApi, { broker }: HttpContext): void {
  const { transactions, clock } = broker;
  api.openapi(list, async (c) => {
    const { principal } = c.var;
    const all = await transactions.list();
    const visible = hasRole(principal, 'monitoring')
      ? all
      : all.filter(({ owner }) => owner === principal.id);
    return c.json(
      visible.map((transaction) => describe(transaction, clock)),
      200,
    );
  });
  api.openapi(abort, async (c) => {
    checkRole(c, 'administrator');
    const id = Number(c.req.param('id'));
    if (isCommit(found(await transactions.abortFor(c.var.principal.name, id))))
      throw badRequest(`transaction ${id} has been committed`);
    return c.body(null, 204);
  });
}

function describe(transaction: OpenTransaction, { skewMs }: Clock): TransactionJson {
  const { id, user, protocol, state, openedAt, timeoutMs, sends, acks } = transaction;
  return {
    id: String(id),
    user,
    protocol,
    state: state as TransactionJson['state'],
    openedAt: new Date(openedAt + skewMs).toISOString(),
    expiresAt: new Date(openedAt + skewMs + timeoutMs).toISOString(),
    sends,
    acks,
  };
}
