// The messages that the broker itself publishes. They are stored as AMQP, which a node of any feature level reads.
import type { Broker } from '../broker/broker.ts';
import type { VirtualHost } from '../broker/virtual-host.ts';
import { AmqpMessage, type MessageChanges } from '../protocols/amqp091/format/amqp-message.ts';

/** Consumers wait for no disk, so the copies of what they are sent could otherwise fill the memory. */
const MOST_UNSYNCED_LIMITS = 2;

const BLANK = new AmqpMessage();

export function newMessage(parts: Required<MessageChanges>, now: number): AmqpMessage {
  const message = BLANK.copy(parts);
  message.admit();
  message.arrivedAt = now;
  return message;
}

/**
 * Routes a message that nobody awaits a confirm for. It is never held, and is in no census. Returns false if a queue
 * wanted the message, but it was dropped since publishers are blocked or the disk is far behind. A message that
 * `passesAlarms` may use the disk's reserve, as a dead letter does.
 */
export function publishAtMostOnce(
  { alarms, storage: { context } }: Pick<Broker, 'alarms' | 'storage'>,
  { exchanges, router }: VirtualHost,
  message: AmqpMessage,
  passesAlarms = false,
): boolean {
  const exchange = exchanges.get(message.exchange)!;
  const plan = router.resolve(exchange, message);
  exchange.traffic.publish_in++;
  if (plan.inboxes.length === 0) return true;
  const isBehind = context.unsyncedBytes > MOST_UNSYNCED_LIMITS * context.sizes.unsyncedLimitBytes;
  const isBlocked = passesAlarms ? !context.hasRoomForCopies : alarms.reason !== undefined;
  if (isBlocked || isBehind) return false;
  exchange.traffic.publish_out++;
  router.deliver(plan.missedTargets.length > 0 ? router.planFor(plan.inboxes) : plan, message, undefined);
  return true;
}
