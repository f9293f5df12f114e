import { z } from 'zod';
import type { Alarms } from '../../broker/alarms.ts';
import { AmqpMessage } from '../../protocols/amqp091/format/amqp-message.ts';
import { Receipt } from '../../storage/log/destination.ts';
import { RefusedError } from '../../support/errors.ts';
import { readExactBody } from '../body.ts';
import { outsideEdit } from '../edits.ts';
import { badRequest } from '../errors.ts';
import { shortTextShape } from '../fields.ts';
import { EncodedProperties } from '../message-json.ts';
import { managed } from '../vhost-scope.ts';
import type { ManagementApi } from './api.ts';
import { exchangeIn } from './exchanges.ts';

const Body = z.object({
  properties: EncodedProperties,
  routing_key: shortTextShape,
  payload: z.string(),
  payload_encoding: z.enum(['string', 'base64']),
  /** Keyway's addition. RabbitMQ's API always publishes as mandatory, and a returned message is not held. */
  mandatory: z.boolean().default(true),
});

/** `held` is Keyway's addition, and is given only for an unroutable message that is not mandatory. */
export type PublishJson = { readonly routed: boolean; readonly held?: boolean };

export function addPublishRoute({ routes, broker, maxMessageSize }: ManagementApi): void {
  routes.post('/exchanges/:vhost/:name/publish', outsideEdit, async (c) => {
    managed.session(c);
    const { properties, routing_key, payload, payload_encoding, mandatory } = await readExactBody(c, Body);
    const body = Buffer.from(payload, payload_encoding === 'base64' ? 'base64' : 'utf8');
    if (payload_encoding === 'base64' && !isBase64Of(body, payload))
      throw badRequest('payload: expected base64');
    if (body.length > maxMessageSize)
      throw badRequest(`message size ${body.length} is larger than configured max size ${maxMessageSize}`);
    await waitForRoom(broker.alarms);

    // The user's rights may have changed while the body came.
    const { publisher, vhost } = managed.session(c);
    const exchange = exchangeIn(c, vhost).name;
    const message = new AmqpMessage().copy({
      exchange,
      routingKey: Buffer.from(routing_key),
      properties,
      body,
    });
    message.arrivedAt = broker.clock.now();
    const receipt = new Receipt(true);
    const outcome = publisher.route(publisher.admit(message), message, mandatory, receipt);
    const isSetAside = outcome === 'unroutable' && !mandatory;
    const held = isSetAside
      ? vhost.router.labelIfHeld(exchange, undefined, message, false) !== undefined
      : undefined;
    await receipt.take();
    await broker.cluster.leaseRenewal;
    if (receipt.hasRefusals)
      throw badRequest("Unable to publish message. Check queue limits, and that each queue's node is up.");
    return c.json({ routed: outcome === 'routed', held } satisfies PublishJson);
  });
}

/** Node's decoder skips what it cannot read, and stops at the first `=`. White space and either alphabet are allowed. */
function isBase64Of(bytes: Buffer, text: string): boolean {
  const given = text.replaceAll(/\s/g, '').replaceAll('+', '-').replaceAll('/', '_');
  const expected = bytes.toString('base64url');
  return given.startsWith(expected) && /^={0,2}$/.test(given.slice(expected.length));
}

/** Waits for a disk that is catching up, but refuses during an alarm, which may last. */
async function waitForRoom(alarms: Alarms): Promise<void> {
  alarms.review();
  while (alarms.holdsPublisher()) {
    if (alarms.reason !== undefined)
      throw new RefusedError('unavailable', `publishers are blocked: the node is ${alarms.reason}`);
    await new Promise<void>((resolve) => alarms.waitForChange(resolve));
  }
}
