// Which of a session's subscriptions a queued message is for, and so its QoS, its retain flag and its identifiers.
import { NO_BYTES } from '../../../support/bytes/bytes.ts';
import type { MqttMessage } from '../format/mqtt-message.ts';
import { matches } from '../format/topics.ts';
import type { LiveSession } from '../sessions/live-session.ts';
import type { TopicSubscription } from '../sessions/subscriptions.ts';
import type { Envelope } from './publish-writer.ts';

const NO_MATCH = -1;

/**
 * Fills in the envelope, and returns whether the client wants the message. `share` is the filter of the shared
 * subscription whose queue the message is from. Otherwise one delivery serves all the subscriptions that match.
 */
export function address(
  envelope: Envelope,
  message: MqttMessage,
  session: LiveSession,
  share: string | undefined,
): boolean {
  const { subscriptions } = session;
  const { keyBytes, keyStart, keyEnd, isRetainedCopy } = message;
  const tag = message.tag === NO_BYTES ? undefined : message.tag.toString();
  const only = share ?? (isRetainedCopy ? tag : undefined);
  const isOwn = !isRetainedCopy && tag === session.clientId;
  envelope.qos = NO_MATCH;
  envelope.retain = isRetainedCopy;
  if (envelope.subscriptionIds.length > 0) envelope.subscriptionIds.length = 0;
  for (let index = 0; index < subscriptions.length; index++) {
    const subscription = subscriptions[index];
    if (only === undefined ? subscription.isShared : subscription.filter !== only) continue;
    if (!(isOwn && subscription.noLocal) && matches(subscription.pattern, keyBytes, keyStart, keyEnd))
      addMatch(envelope, message, subscription);
  }
  return envelope.qos !== NO_MATCH;
}

function addMatch(
  envelope: Envelope,
  message: MqttMessage,
  { qos, retainAsPublished, id }: TopicSubscription,
): void {
  envelope.qos = Math.max(envelope.qos, Math.min(qos, message.qos));
  envelope.retain ||= retainAsPublished && message.retain;
  if (id > 0) envelope.subscriptionIds.push(id);
}
