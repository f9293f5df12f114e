import type { BacklogBounds, BacklogRules } from '../../delivery/limits/backlog-limits.ts';
import { type Rate, RateLimit } from '../../delivery/limits/rate-limit.ts';
import type { DispatchRules, Rules } from '../../delivery/rules.ts';
import type { Stream } from '../../delivery/stream.ts';
import type { LocalLimits } from '../../storage/log/log.ts';
import type { Clock } from '../../support/clock.ts';
import { RefusedError } from '../../support/errors.ts';
import type { CursorRequest } from '../consuming/consume-request.ts';
import type { BacklogQuota, TopicSettings } from '../topics/settings.ts';

/** The settings that limit a stream, whichever protocol its publishers and consumers use. */
export const LIMIT_SETTINGS = [
  'messageTtlSeconds',
  'sizeQuota',
  'ageQuota',
  'publishRate',
  'dispatchRate',
  'subscriptionDispatchRate',
  'ownDispatchRates',
  'maxUnackedPerConsumer',
  'maxUnackedPerSubscription',
  'subscriptionExpiryMinutes',
  'autoCreatesSubscriptions',
  'maxConsumers',
  'maxConsumersPerSubscription',
  'maxSubscriptions',
  'offloadBytes',
  'offloadSeconds',
] as const;

export type LimitSettings = Pick<TopicSettings, (typeof LIMIT_SETTINGS)[number]>;

/** Pulsar's rates and ages are unlimited at 0 and at -1. */
const limitOf = (amount = 0): number => (amount > 0 ? amount : Infinity);

/** Holds a stream to one set of its topic's policies. A stream with no such policies has no `TopicLimits`. */
export class TopicLimits {
  readonly settings: LimitSettings;
  readonly #stream: Stream;
  readonly #description: string;
  readonly #publishRate: RateLimit | undefined;
  readonly #dispatchRate: RateLimit | undefined;

  constructor(settings: LimitSettings, stream: Stream, clock: Clock, description: string) {
    this.settings = settings;
    this.#stream = stream;
    this.#description = description;
    [this.#publishRate, this.#dispatchRate] = [settings.publishRate, settings.dispatchRate]
      .map(rateOf)
      .map((rate) => rate && new RateLimit(rate, clock));
  }

  /** Whether a quota can stop publishers. */
  get canFill(): boolean {
    const { isFullAt } = backlogRulesOf(this.settings) ?? {};
    return isFullAt !== undefined && isBounded(isFullAt);
  }

  /** The quota that stops publishers now, if any does. */
  exceededQuota(): BacklogQuota | undefined {
    const bound = this.#stream.backlogLimits?.fullBy();
    return bound && (bound === 'bytes' ? this.settings.sizeQuota : this.settings.ageQuota);
  }

  /** Why `quota`, from `exceededQuota`, stops publishers. */
  explain(quota: BacklogQuota): string {
    const limit = quota === this.settings.sizeQuota ? `${quota.bytes} bytes` : `${quota.seconds} seconds`;
    return `the backlog of ${this.#description} is over its quota of ${limit}`;
  }

  /** Resolves once no quota is exceeded, or the policies have changed. */
  async untilRoom(): Promise<void> {
    await this.#stream.backlogLimits?.untilRoom();
  }

  /** Counts what a client has published. The client must wait for any promise that this returns before it sends more. */
  notePublished(messages: number, bytes: number, now: number): Promise<void> | undefined {
    return this.#publishRate?.charge(messages, bytes, now);
  }

  /** Like `notePublished`, for a protocol that can hold a publisher only by not reading from it. */
  pauseAfter(messages: number, bytes: number, now: number): Promise<unknown> | undefined {
    const forRate = this.notePublished(messages, bytes, now);
    return this.exceededQuota()?.policy === 'producer_request_hold'
      ? Promise.all([forRate, this.untilRoom()])
      : forRate;
  }

  /** As in Pulsar, only a subscription that shares its messages out has limits on unacked messages. */
  dispatchLimitsFor(name: string, { singleActive, returns }: Rules): DispatchRules | undefined {
    const { maxUnackedPerConsumer, maxUnackedPerSubscription } = this.settings;
    const [rate, sharedRate] = [
      rateOf(ownRateOf(this.settings, name) ?? this.settings.subscriptionDispatchRate),
      this.#dispatchRate,
    ];
    const isShared = singleActive === undefined && returns !== 'forgotten';
    const maxUnacked = isShared ? limitOf(maxUnackedPerSubscription) : Infinity;
    const maxPrefetch =
      isShared && maxUnackedPerConsumer !== undefined ? limitOf(maxUnackedPerConsumer) : undefined;
    const isLimited = (rate ?? sharedRate ?? maxPrefetch) !== undefined || maxUnacked < Infinity;
    return isLimited ? { rate, sharedRate, maxUnacked, maxPrefetch } : undefined;
  }

  /** Throws unless one more consumer may attach. */
  checkConsumer({ name, isDurable }: CursorRequest): void {
    const { autoCreatesSubscriptions, maxConsumers, maxConsumersPerSubscription } = this.settings;
    const { subscriptions } = this.#stream;
    const cursor = this.#stream.find(name);
    const subject = `subscription '${name}' of ${this.#description}`;
    if (cursor === undefined && isDurable && autoCreatesSubscriptions === false)
      throw new RefusedError(
        'not-found',
        `no ${subject}, and a policy forbids making it on first use`,
        'subscription',
      );
    const all = [...subscriptions.values()].reduce((count, { consumers }) => count + consumers.size, 0);
    if (all >= limitOf(maxConsumers))
      throw new RefusedError(
        'in-use',
        `${this.#description} has reached its limit of ${maxConsumers} consumers`,
      );
    if (((cursor && subscriptions.get(cursor)?.consumers.size) ?? 0) >= limitOf(maxConsumersPerSubscription))
      throw new RefusedError(
        'in-use',
        `${subject} has reached its limit of ${maxConsumersPerSubscription} consumers`,
      );
  }

  /** Throws unless the stream may have one more durable subscription. */
  checkNewSubscription(): void {
    const { maxSubscriptions } = this.settings;
    if (this.#stream.log.namedCursors.length < limitOf(maxSubscriptions)) return;
    throw new RefusedError(
      'not-allowed',
      `${this.#description} has reached its limit of ${maxSubscriptions} subscriptions`,
    );
  }

  /** Lets the publishers that wait for their rate go on. */
  close(): void {
    this.#publishRate?.close();
    this.#dispatchRate?.close();
  }
}

export function ownRateOf({ ownDispatchRates }: LimitSettings, name: string): LimitSettings['dispatchRate'] {
  return ownDispatchRates?.find(({ subscription }) => subscription === name)?.rate;
}

function rateOf(
  rate: { messages: number; bytes: number; periodSeconds?: number } | undefined,
): Rate | undefined {
  const [messages, bytes] = [limitOf(rate?.messages), limitOf(rate?.bytes)];
  return Math.min(messages, bytes) < Infinity
    ? { messages, bytes, periodMs: 1000 * (rate?.periodSeconds ?? 1) }
    : undefined;
}

export function backlogRulesOf({
  messageTtlSeconds,
  sizeQuota,
  ageQuota,
}: LimitSettings): BacklogRules | undefined {
  const boundsOf = (evicts: boolean): BacklogBounds => {
    const applies = (quota: BacklogQuota | undefined): quota is BacklogQuota =>
      quota !== undefined && (quota.policy === 'consumer_backlog_eviction') === evicts;
    const seconds = Math.min(
      limitOf(applies(ageQuota) ? ageQuota.seconds : 0),
      limitOf(evicts ? messageTtlSeconds : 0),
    );
    return {
      ageMs: 1000 * seconds,
      bytes: applies(sizeQuota) && sizeQuota.bytes >= 0 ? sizeQuota.bytes : Infinity,
    };
  };
  const rules = { evictsAt: boundsOf(true), isFullAt: boundsOf(false) };
  return isBounded(rules.evictsAt) || isBounded(rules.isFullAt) ? rules : undefined;
}

function isBounded({ ageMs, bytes }: BacklogBounds): boolean {
  return Math.min(ageMs, bytes) < Infinity;
}

/** Any less, and a busy topic would make a tiny object of every few messages. */
const SHORTEST_LOCAL_MS = 60_000;

/** Pulsar's thresholds for offloading, as limits on what stays local. */
export function offloadLimitsOf({
  offloadBytes = -1,
  offloadSeconds = -1,
}: LimitSettings = {}): Partial<LocalLimits> {
  return {
    ...(offloadBytes >= 0 && { maxBytes: offloadBytes }),
    ...(offloadSeconds >= 0 && { maxAgeMs: Math.max(1000 * offloadSeconds, SHORTEST_LOCAL_MS) }),
  };
}
