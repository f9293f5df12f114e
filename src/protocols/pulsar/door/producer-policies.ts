// What a topic's policies ask of a producer, with Pulsar's code for each refusal.
import type { TopicLimits } from '../../../broker/queues/topic-limits.ts';
import type { ProducerRequest } from '../../../broker/topics/producers.ts';
import type { Schema } from '../../../broker/topics/schemas.ts';
import type { BacklogQuota } from '../../../broker/topics/settings.ts';
import type { Topic } from '../../../broker/topics/topic.ts';
import type { Topics } from '../../../broker/topics/topics.ts';
import { PulsarError, ServerError } from './errors.ts';

/** Throws unless the topic's policies admit the producer. */
export function checkProducer(
  topics: Topics,
  { name, queue, producers }: Topic,
  applicant: ProducerRequest,
  schema: Schema | undefined,
  initialSubscription: string | undefined,
): void {
  const { requiresSchema, maxProducers } = topics.appliedTo(name);
  if (requiresSchema && schema === undefined && topics.schemas.currentOf(name).length > 0)
    throw new PulsarError(
      ServerError.incompatibleSchema,
      `${name.whole.toString()} has a schema, and takes no producer without a schema`,
    );
  const othersStay = applicant.accessMode === 'Shared';
  if (
    maxProducers &&
    othersStay &&
    producers.active.filter((each) => each.name !== applicant.name).length >= maxProducers
  )
    throw new PulsarError(
      ServerError.producerBusy,
      `${name.toString()} has reached its limit of ${maxProducers} producers`,
    );
  const isNew = initialSubscription && queue.stream.find(initialSubscription) === undefined;
  if (isNew && queue.limits?.settings.autoCreatesSubscriptions === false)
    throw new PulsarError(
      ServerError.notAllowed,
      `a policy forbids making the initial subscription '${initialSubscription}' on first use`,
    );
}

/** Clients fail their pending messages after the second code, and keep them after the first. */
export function quotaRefusalOf(limits: TopicLimits, quota: BacklogQuota): PulsarError {
  const code = quota.policy === 'producer_request_hold' ? ServerError.quotaHold : ServerError.quotaException;
  return new PulsarError(code, limits.explain(quota));
}
