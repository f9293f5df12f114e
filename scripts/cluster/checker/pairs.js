// How many messages each pair of doors carried.
import { deliveriesTo, groupBy } from './history.js';

/** The doors, by their names in a history, with their titles. */
export const DOORS = {
  amqp: 'AMQP 0-9-1',
  amqp10: 'AMQP 1.0',
  stream: 'Stream',
  pulsar: 'Pulsar',
  mqtt: 'MQTT',
  stomp: 'STOMP',
};

/**
 * Adds to `counts`, under `IN OUT`, each message that entered by the one door and left by the other. The outputs of
 * transactions are left out, since a processor has sent those anew.
 */
export function countPairs({ lanes }, counts = new Map()) {
  for (const { messages, subscriptions } of lanes.values()) {
    for (const [out, ofDoor] of groupBy(
      subscriptions.filter(({ isOutput }) => !isOutput),
      ({ door }) => door,
    )) {
      for (const message of messages) {
        if (!ofDoor.some((subscription) => deliveriesTo(subscription, message).length > 0)) continue;
        const pair = `${message.door} ${out}`;
        counts.set(pair, (counts.get(pair) ?? 0) + 1);
      }
    }
  }
  return counts;
}
