import type { Broker } from '../../../broker/broker.ts';
import { Publisher } from '../../../broker/publishing/publisher.ts';
import type { Session } from '../../../broker/session.ts';
import type { VirtualHost } from '../../../broker/virtual-host.ts';
import { Receipt } from '../../../storage/log/destination.ts';
import { describeError, RefusedError } from '../../../support/errors.ts';
import type { WillRequest } from '../codec/requests.ts';
import { MqttMessage } from '../format/mqtt-message.ts';
import { topicToKey } from '../format/topics.ts';
import { ensureRetainedStream } from './queues.ts';
import type { PendingWill, Will } from './records.ts';
import { retain } from './retained.ts';

/** The result shares no bytes with the request. */
export function willOf({ qos, retain, properties, topic, payload }: WillRequest): Will {
  const message = Object.assign(new MqttMessage(), { qos, retain });
  topicToKey(topic, 0, topic.length);
  message.pointKey(topic, 0, topic.length);
  message.pointBody(payload, 0, payload.length);
  message.setProperties(properties);
  return { message: message.toStored().toString('base64'), delaySeconds: properties.willDelay ?? 0 };
}

/** Throws unless the user may publish the will now. */
export function checkWill({ publisher }: Session, will: Will): void {
  publisher.admit(messageOf(will));
}

/**
 * Publishes with the rights that the session's user has now. Call this within an edit. The result, if there is one,
 * resolves when the will is durable.
 */
export function publishWill(
  broker: Pick<Broker, 'openSession' | 'logins' | 'clock' | 'logger'>,
  vhost: VirtualHost,
  { clientId, owner, will }: PendingWill,
): Promise<unknown> | undefined {
  const receipt = new Receipt();
  try {
    const session = broker.openSession(broker.logins.resume(owner), vhost.name);
    const publisher = new Publisher(session, vhost.totals.intakeOf('mqtt'));
    const message = Object.assign(messageOf(will), { arrivedAt: broker.clock.now() });
    session.rights.clientId = clientId;
    publisher.isBroadcasting = true;
    publisher.route(publisher.admit(message), message, false, receipt);
    if (message.retain) retain(vhost, ensureRetainedStream(vhost), message, receipt);
  } catch (error) {
    if (!(error instanceof RefusedError)) throw error;
    broker.logger.warn(
      { clientId, cause: describeError(error) },
      'cannot publish the will of an MQTT client',
    );
  }
  return receipt.take();
}

const messageOf = ({ message }: Will): MqttMessage => MqttMessage.fromStored(Buffer.from(message, 'base64'));
