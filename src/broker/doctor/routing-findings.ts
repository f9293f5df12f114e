// What is wrong with how messages are routed.
import { browse } from '../../delivery/browse.ts';
import { MessageFlag } from '../../message/message.ts';
import { matchesEverything } from '../../routing/patterns.ts';
import { textOf } from '../arguments/settings.ts';
import type { Binding, Exchange } from '../exchange.ts';
import type { Bin } from '../held/bin.ts';
import type { Narrowing } from '../narrowing/narrowing.ts';
import { matchOf } from '../narrowing/preview.ts';
import { Queue } from '../queues/queue.ts';
import type { VirtualHost } from '../virtual-host.ts';
import { command, type Finding } from './finding.ts';

const HOUR_MS = 3_600_000;
const DAY_MS = 24 * HOUR_MS;
/** A narrowed queue has gone quiet when it has had nothing for this long, while it missed more. */
const QUIET_MS = 5 * 60_000;
const MOST_NAMED = 5;

type QueueBinding = Binding & { readonly target: Queue };

export function findInExchange(vhost: VirtualHost, exchange: Exchange, now: number): Finding[] {
  const bindings = [...exchange.outgoing].filter(
    (binding): binding is QueueBinding => binding.target instanceof Queue,
  );
  return [
    ...findCatchAlls(vhost, exchange, bindings, now),
    ...findUnused(vhost, exchange, bindings, now),
    ...findBreaches(vhost, exchange, now),
  ];
}

export function findInBin(vhost: VirtualHost, { reason, exchange, queue, size }: Bin): Finding[] {
  if (size === 0) return [];
  if (reason === 'unroutable') {
    const detail = `${size} messages reached no queue and are held. Bind a queue that matches them and replay them, or drop them.`;
    return [
      {
        kind: reason,
        subject: exchange,
        subjectKind: 'exchange',
        detail,
        fix: command(vhost, 'held replay', [], { exchange }),
      },
    ];
  }
  if (reason !== 'poison' || queue === undefined) return [];
  const detail = `${size} messages failed more often than the delivery limit allows and are held. Mend the consumer and replay them, or drop them.`;
  const fix = command(vhost, 'held replay', [], { exchange, queue, reason });
  return [{ kind: reason, subject: queue, subjectKind: 'queue', exchange, detail, fix }];
}

/** Most missed messages are just the waste that narrowing is meant to shed. These two signs say that it went wrong. */
export async function findInNarrowing(
  vhost: VirtualHost,
  { queue, exchange, bin, steps }: Narrowing,
  startedAt: number,
): Promise<Finding[]> {
  const step = steps.at(-1);
  if (step === undefined || bin.size === 0) return [];
  const isQuiet =
    queue.log.end === step.queueEnd ||
    bin.log.lastArrival - Math.max(queue.log.lastArrival, startedAt) > QUIET_MS;
  let hasUntagged = false;
  if (bin.log.flags & MessageFlag.isUntagged)
    await browse(bin.log, 0, ({ flags }) => !(hasUntagged = (flags & MessageFlag.isUntagged) !== 0));
  if (!isQuiet && !hasUntagged) return [];
  const sign = hasUntagged ? 'some of them are untagged' : 'it has gone quiet';
  const detail = `It has missed ${bin.size} messages since it lost a binding on exchange '${exchange}', and ${sign}.`;
  const fix = command(vhost, 'rebind', [queue.name, exchange], { undo: true });
  return [{ kind: 'missed', subject: queue.name, subjectKind: 'queue', exchange, detail, fix }];
}

function findCatchAlls(
  vhost: VirtualHost,
  exchange: Exchange,
  bindings: readonly QueueBinding[],
  now: number,
): Finding[] {
  const queues = new Set(bindings.map(({ target }) => target));
  if (exchange.routingType !== 'topic' || queues.size < 2) return [];
  const isIntended = ({ settings, owner }: Queue): boolean =>
    owner !== undefined || textOf(settings, 'x-catch-all') === 'intended';
  const catchers = bindings.filter(
    (binding) =>
      matchesEverything(binding.key) && exchange.hasCarriedSince(binding) && !isIntended(binding.target),
  );
  const rows = catchers.length === 0 ? [] : exchange.census.rows('day', now);
  const example = rows.findLast(({ key }) => key !== '')?.key ?? 'PATTERN';
  return Array.from(new Set(catchers.map(({ target }) => target)), ({ name }) => ({
    kind: 'catch-all',
    subject: name,
    subjectKind: 'queue',
    exchange: exchange.name,
    detail:
      `It is bound with # and gets all ${rows.length} kinds of key on exchange '${exchange.name}', so a spike of any delays the rest. ` +
      'Narrow it to the patterns that it needs, or mark it with the policy {"catch-all":"intended"}.',
    fix: command(vhost, 'rebind', [name, exchange.name, example], { 'dry-run': true }),
  }));
}

function findUnused(
  vhost: VirtualHost,
  exchange: Exchange,
  bindings: readonly QueueBinding[],
  now: number,
): Finding[] {
  if (!exchange.matchesByKey) return [];
  const legal = exchange.contract?.patterns.map((key) => ({ key, isShape: true }));
  const isOld = (binding: Binding): boolean => now - exchange.boundAt(binding) > DAY_MS;
  const seen = bindings.some(isOld) ? exchange.census.rows('day', now) : [];
  const faultOf = (binding: Binding): string | undefined => {
    const isMatched = (row: { key: string; isShape: boolean }): boolean =>
      matchOf(exchange, binding.key, row) !== 'none';
    if (legal?.some(isMatched) === false) return 'can match no key that the contract allows';
    return seen.length > 0 && isOld(binding) && !seen.some(isMatched)
      ? 'has matched nothing for a day'
      : undefined;
  };
  return bindings.flatMap((binding): Finding[] => {
    const fault = faultOf(binding);
    if (fault === undefined) return [];
    const { target, key } = binding;
    const others = [...target.incoming]
      .filter((each) => each.source === exchange && each !== binding)
      .map((each) => each.key);
    const patterns = others.length > 0 ? others : [exchange.contract?.nearest(key) ?? seen[0].key];
    const fix = command(
      vhost,
      'rebind',
      [target.name, exchange.name, ...patterns],
      others.length > 0 ? {} : { 'dry-run': true },
    );
    const detail = `Its binding '${key}' on exchange '${exchange.name}' ${fault}.`;
    return [
      {
        kind: 'unused-binding',
        subject: target.name,
        subjectKind: 'queue',
        exchange: exchange.name,
        detail,
        fix,
      },
    ];
  });
}

function findBreaches(vhost: VirtualHost, { contract, name }: Exchange, now: number): Finding[] {
  const recent = contract?.breaches.filter(({ lastSeen }) => now - lastSeen < HOUR_MS) ?? [];
  if (contract === undefined || recent.length === 0) return [];
  const named = recent
    .slice(0, MOST_NAMED)
    .map(
      ({ producer, messages, key }) =>
        `${producer} sent ${messages}, such as '${key}' (the nearest legal pattern is '${contract.nearest(key)}')`,
    );
  const detail = `Keys outside its contract are ${contract.isEnforced ? 'being refused' : 'arriving'}: ${named.join('; ')}. Mend the producers, or widen the contract.`;
  return [
    {
      kind: 'contract',
      subject: name,
      subjectKind: 'exchange',
      detail,
      fix: command(vhost, 'traffic', [name]),
    },
  ];
}
