// Order per key. A key belongs to one publisher.
import { deliveriesTo, groupBy } from './history.js';

/**
 * Two messages have an order if they were sent on one channel, or if the first was confirmed before the second was
 * sent. A message whose channel closed before its confirm may arrive at any time, or never.
 */
export const precedes = (first, second) =>
  first.session === second.session || first.confirmedAt < second.sentAt;

/** Each message, with the nearest message of its key that must come before it. */
function* neighbours(messages) {
  for (const ofKey of groupBy(messages, ({ key }) => key).values()) {
    for (const [index, second] of ofKey.entries()) {
      let before = index - 1;
      while (before >= 0 && !precedes(ofKey[before], second)) before--;
      if (before >= 0) yield [ofKey[before], second];
    }
  }
}

/** A client's resend may put later copies anywhere, so it is the first copies that must be in order. */
function* inLog({ messages }) {
  const firstOffset = ({ deliveries }) => Math.min(...deliveries.map(({ offset }) => offset ?? Infinity));
  for (const [first, second] of neighbours(messages.filter((message) => firstOffset(message) < Infinity))) {
    if (firstOffset(first) > firstOffset(second)) {
      yield [second.sentAt, `${second.id} is stored before ${first.id}`];
    }
  }
}

/**
 * A consumer may get a message only if it has had the key's previous message, or if some consumer has acked that
 * message. So a redelivery may take a key back, but no message may be skipped, and no key goes on at one consumer while
 * another consumer is at work on it.
 */
function* noOvertaking(subscription, first, second) {
  for (const { session, at } of deliveriesTo(subscription, second)) {
    const hasHad = deliveriesTo(subscription, first).some(
      (each) => each.session === session && each.at <= at,
    );
    const isAcked = first.acks.some((ack) => ack.subscription === subscription.name && ack.at <= at);
    if (!hasHad && !isAcked)
      yield [at, `${session} got ${second.id} from ${subscription.name} before ${first.id}`];
  }
}

/**
 * The consumers ack in order, so if a key goes back, the messages that followed must come again too. That does not
 * hold for Pulsar, whose acks name their messages and outlive a connection, so a later ack can count where an earlier ack
 * was lost.
 */
function* noPartialRewind(subscription, first, second) {
  const seconds = deliveriesTo(subscription, second);
  for (const { session, at } of deliveriesTo(subscription, first)) {
    if (seconds.every((each) => each.session === session && each.at < at)) {
      yield [
        at,
        `${session} got ${first.id} from ${subscription.name} after ${second.id}, which never came again`,
      ];
    }
  }
}

export function* reordered({ lanes }) {
  for (const lane of lanes.values()) {
    yield* inLog(lane);
    for (const subscription of lane.subscriptions.filter(({ isOrdered }) => isOrdered)) {
      const stored = lane.messages.filter((message) => deliveriesTo(subscription, message).length > 0);
      for (const [first, second] of neighbours(stored)) {
        // Compaction may remove a message that a consumer holds, and the key then goes on without its ack.
        if (!lane.isCompacted) yield* noOvertaking(subscription, first, second);
        if (subscription.door !== 'pulsar' && !first.mayRepeat)
          yield* noPartialRewind(subscription, first, second);
      }
    }
  }
}
