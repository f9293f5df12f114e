import { requestOperation } from '../../../broker/events/actions.ts';
import { RETAINED_STREAM } from '../../../broker/topology/built-in-exchanges.ts';
import type { Exchange } from '../../../broker/topology/exchange.ts';
import type { Receipt } from '../../../storage/log/destination.ts';
import { getU16, lastingCopy, NO_BYTES } from '../../../support/bytes/bytes.ts';
import { MalformedError, RefusedError } from '../../../support/errors.ts';
import {
  MqttError,
  Packet,
  PacketReader,
  protocolError,
  PublishFlag,
  Reason,
  Version,
} from '../codec/packets.ts';
import { NO_PROPERTIES, readProperties } from '../codec/properties.ts';
import { MqttMessage } from '../format/mqtt-message.ts';
import { topicToKey } from '../format/topics.ts';
import { MOST_TOPIC_ALIASES, RECEIVE_MAXIMUM } from '../limits.ts';
import { retain } from '../sessions/retained.ts';
import type { TopicSubscription } from '../sessions/subscriptions.ts';
import type { ClientContext } from './context.ts';
import { reasonOf } from './errors.ts';

/** Takes a client's PUBLISH packets into the exchange. */
export class Publishing {
  readonly #client: ClientContext;
  readonly #message = new MqttMessage();
  /** By alias. */
  #aliasedKeys: (Buffer | undefined)[] | undefined;
  /** The subscriptions for which the message's tag was chosen. */
  #subscriptions: readonly TopicSubscription[] | undefined;
  #tag = NO_BYTES;

  constructor(client: ClientContext) {
    this.#client = client;
  }

  /** The packet's fields are `bytes[start, end)`, and are changed in place. */
  publish(type: number, bytes: Buffer, start: number, end: number, now: number): void {
    const message = this.#message;
    const packetId = this.#read(type, bytes, start, end);
    message.arrivedAt = now;
    if (message.qos === 0) this.#route(this.#client.session.access.publisher.admit(message), undefined);
    else this.#publishWithId(packetId);
    message.clear();
  }

  /** Points the message at the packet, and returns the packet id. */
  #read(type: number, bytes: Buffer, start: number, end: number): number {
    const [message, { terms, connection }] = [this.#message, this.#client];
    const qos = (type >> 1) & 3;
    if (qos === 3 || (qos === 0 && type & PublishFlag.dup))
      throw new MalformedError('a PUBLISH has flags that it cannot have');
    const topicEnd = end - start < 2 ? Infinity : start + 2 + getU16(bytes, start);
    let at = qos === 0 ? topicEnd : topicEnd + 2;
    if (at > end) throw new MalformedError('a topic runs past the end of its packet');
    const packetId = qos === 0 ? 0 : getU16(bytes, topicEnd);
    if (qos > 0 && packetId === 0) throw protocolError('a packet identifier is 0');
    let properties = NO_PROPERTIES;
    if (terms.version === Version.v5 && at < end && bytes[at] === 0) at++;
    else if (terms.version === Version.v5) {
      const reader = new PacketReader(bytes, at, end);
      properties = readProperties(reader, 'publish');
      at = reader.position;
    }
    if (end - at > connection.settings.maxMessageSize)
      throw tooLarge(end - at, connection.settings.maxMessageSize);
    message.qos = qos;
    message.retain = (type & PublishFlag.retain) !== 0;
    message.tag = this.#tagFor(this.#client.session.subscriptions);
    message.setProperties(properties);
    message.pointBody(bytes, at, end);
    if (properties.topicAlias !== undefined)
      this.#useAlias(properties.topicAlias, bytes.subarray(start + 2, topicEnd));
    else {
      topicToKey(bytes, start + 2, topicEnd);
      message.pointKey(bytes, start + 2, topicEnd);
    }
    return packetId;
  }

  #useAlias(alias: number, topic: Buffer): void {
    if (alias === 0 || alias > MOST_TOPIC_ALIASES)
      throw new MqttError(Reason.invalidTopicAlias, `a topic alias must be from 1 to ${MOST_TOPIC_ALIASES}`);
    const keys = (this.#aliasedKeys ??= []);
    if (topic.length > 0) {
      topicToKey(topic, 0, topic.length);
      keys[alias] = lastingCopy(topic);
    }
    const key = keys[alias];
    if (key === undefined) throw protocolError(`the topic alias ${alias} has no topic`);
    this.#message.pointKey(key, 0, key.length);
  }

  /** A message names its publisher only if the publisher has asked not to be sent its own messages. */
  #tagFor(subscriptions: readonly TopicSubscription[]): Buffer {
    if (subscriptions === this.#subscriptions) return this.#tag;
    this.#subscriptions = subscriptions;
    const isNeeded = subscriptions.some(({ noLocal }) => noLocal);
    return (this.#tag = isNeeded ? lastingCopy(Buffer.from(this.#client.session.clientId)) : NO_BYTES);
  }

  #publishWithId(packetId: number): void {
    const { acknowledgements, session, terms } = this.#client;
    const { publisher } = session.access;
    const isExactlyOnce = this.#message.qos === 2;
    const type = isExactlyOnce ? Packet.pubrec : Packet.puback;
    publisher.intake.publish_confirm++;
    if (isExactlyOnce && acknowledgements.answerIfDuplicate(packetId)) return;
    if (isExactlyOnce && terms.version === Version.v5 && acknowledgements.unreleased >= RECEIVE_MAXIMUM)
      throw new MqttError(
        Reason.receiveMaximumExceeded,
        `over ${RECEIVE_MAXIMUM} messages are unacknowledged`,
      );
    let exchange: Exchange;
    try {
      exchange = publisher.admit(this.#message);
    } catch (error) {
      if (terms.version !== Version.v5 || !(error instanceof RefusedError)) throw error;
      session.access.events.recordRefusal(requestOperation('publish'), error);
      if (isExactlyOnce) acknowledgements.forget(packetId);
      return acknowledgements.add(type, packetId, reasonOf(error));
    }
    if (isExactlyOnce) this.#receive(packetId, exchange);
    else acknowledgements.add(type, packetId, this.#route(exchange, acknowledgements.receipt));
  }

  #receive(packetId: number, exchange: Exchange): void {
    const { acknowledgements } = this.#client;
    acknowledgements.receive(packetId, () => this.#route(exchange, acknowledgements.receipt));
  }

  #route(exchange: Exchange, receipt: Receipt | undefined): number {
    const message = this.#message;
    const { publisher, vhost } = this.#client.session.access;
    const outcome = publisher.route(exchange, message, false, receipt);
    const isWithheld = outcome === 'refused' && message.qos === 2;
    if (message.retain && !isWithheld) retain(vhost, vhost.queues.get(RETAINED_STREAM)!, message, receipt);
    return outcome === 'unroutable' ? Reason.noMatchingSubscribers : Reason.success;
  }
}

function tooLarge(size: number, limit: number): MqttError {
  return new MqttError(
    Reason.packetTooLarge,
    `a payload of ${size} bytes is larger than the limit of ${limit}`,
  );
}
