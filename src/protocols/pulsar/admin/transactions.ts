import { type Context, Hono } from 'hono';
import { TopicName } from '../../../broker/topics/topic-name.ts';
import { isCommit } from '../../../broker/transactions/status.ts';
import type { OpenTransaction } from '../../../broker/transactions/transactions.ts';
import type { Env } from '../../../http/context.ts';
import { outsideEdit } from '../../../http/edits.ts';
import { preconditionFailed, RefusedError } from '../../../support/errors.ts';
import { namespaceOfVhost } from '../../../support/pulsar-names.ts';
import { COORDINATORS_TOPIC } from '../topics/lookup.ts';
import { subscriptionIn } from './parameters.ts';
import { NAMESPACE_PATH, type Scope } from './scope.ts';

const V3 = '/v3/transactions';
const TOPIC = `${NAMESPACE_PATH}/:topic`;
const ID = ':coordinator/:id';

/** Pulsar's routes for transactions. Figures of the logs that only Pulsar has, such as snapshots, are left out. */
export function transactionRoutes(scope: Scope): Hono<Env> {
  const { broker } = scope;
  const list = (c: Context<Env>): Promise<OpenTransaction[]> => {
    scope.checkRole(c, 'monitoring');
    checkCoordinator(c);
    return broker.transactions.list();
  };
  const find = async (c: Context<Env>): Promise<OpenTransaction> =>
    (await list(c)).find(({ id }) => String(id) === c.req.param('id')) ?? missing(c);
  /** How many transactions have sent to the topic or, with a subscription in the path, acked there. */
  const countInTopic = async (c: Context<Env>): Promise<number> => {
    const streams = scope.streams(c, scope.observe(c)).map(({ name }) => name);
    const [vhost, subscription] = [scope.vhostName(c), subscriptionIn(c.req.param())];
    return (await broker.transactions.list()).filter(({ sends, acks }) =>
      (subscription === undefined ? sends : acks.filter((ack) => ack.subscription === subscription)).some(
        (row) => row.vhost === vhost && streams.includes(row.queue),
      ),
    ).length;
  };
  const describe = ({ id, state, openedAt, timeoutMs, user, sends, acks }: OpenTransaction): object => {
    const nameOf = ({ vhost, queue }: { vhost: string; queue: string }): string =>
      namespaceOfVhost(vhost) === undefined ? queue : new TopicName(vhost, queue).toString();
    const ackedPartitions = new Map<string, [string, object][]>();
    for (const ack of acks)
      ackedPartitions.set(nameOf(ack), [...(ackedPartitions.get(nameOf(ack)) ?? []), [ack.subscription, {}]]);
    return {
      txnId: wireIdOf(id),
      status: state.toUpperCase(),
      openTimestamp: Math.round(openedAt + broker.clock.skewMs),
      // In spite of its name, Pulsar gives the timeout itself here.
      timeoutAt: timeoutMs,
      owner: user,
      producedPartitions: Object.fromEntries(
        sends.map((send) => [nameOf(send), { aborted: state === 'aborting' }]),
      ),
      ackedPartitions: Object.fromEntries(
        Array.from(ackedPartitions, ([topic, subscriptions]) => [topic, Object.fromEntries(subscriptions)]),
      ),
    };
  };
  return new Hono<Env>()
    .get(`/v2/${COORDINATORS_TOPIC.replace(':/', '')}/partitions`, (c) => c.json({ partitions: 1 }))
    .get(`${V3}/coordinators`, (c) => {
      scope.checkRole(c, 'monitoring');
      return c.json([{ id: 0, brokerServiceUrl: new URL(c.req.url).origin }]);
    })
    .get(`${V3}/coordinatorStats`, async (c) => {
      const stats = { state: 'Ready', ongoingTxnSize: (await list(c)).length };
      return c.json(c.req.query('coordinatorId') === undefined ? { 0: stats } : stats);
    })
    .get(`${V3}/slowTransactions/:time{\\d+}`, async (c) => {
      const openedBy = broker.clock.now() - Number(c.req.param('time'));
      const slow = (await list(c)).filter(({ openedAt }) => openedAt <= openedBy);
      return c.json(Object.fromEntries(slow.map((each) => [wireIdOf(each.id), describe(each)])));
    })
    .get(`${V3}/transactionMetadata/${ID}`, async (c) => c.json(describe(await find(c))))
    .get(`${V3}/transactionBufferStats/${TOPIC}`, async (c) =>
      c.json({ state: 'Ready', ongoingTxnSize: await countInTopic(c) }),
    )
    .get(`${V3}/pendingAckStats/${TOPIC}/:subscription`, async (c) =>
      c.json({ state: 'Ready', ongoingTxnSize: await countInTopic(c) }),
    )
    .post(`${V3}/abortTransaction/${ID}`, outsideEdit, async (c) => {
      scope.checkRole(c, 'administrator');
      checkCoordinator(c);
      const id = Number(c.req.param('id'));
      if (isCommit((await broker.transactions.abortFor(c.var.principal.name, id)) ?? missing(c)))
        throw preconditionFailed(`transaction ${id} has been committed`);
      return c.body(null, 204);
    });
}

const wireIdOf = (id: number): string => `(0,${id})`;

function checkCoordinator(c: Context<Env>): void {
  const coordinator = c.req.param('coordinator') ?? c.req.query('coordinatorId') ?? '0';
  if (coordinator !== '0')
    throw new RefusedError('not-found', `there is no coordinator ${coordinator}, only 0`);
}

function missing(c: Context<Env>): never {
  throw new RefusedError('not-found', `there is no open transaction ${c.req.param('id')}`);
}
