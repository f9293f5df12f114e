import { Message } from '../../message/message.ts';
import { AmqpMessage } from '../../protocols/amqp091/format/amqp-message.ts';
import { toAmqp } from '../../protocols/amqp091/format/convert.ts';
import type { Payload } from '../../storage/log/records.ts';
import type { NodeParts } from '../parts.ts';

/**
 * Converts a message, if need be, to AMQP, which every release reads. A message within a producer's batch is taken
 * out of the batch or converted, since its record is the whole batch.
 */
export function readableByAll({ registry }: Pick<NodeParts, 'registry'>, payload: Payload): Payload {
  if (payload instanceof AmqpMessage || !(payload instanceof Message)) return payload;
  if (payload.format.featureLevel > registry.level) return toAmqp(payload);
  return payload.span === 1 ? payload : (payload.unbatched ?? toAmqp(payload));
}
