import type { ClientChannel } from '../protocols/amqp091/client/client.ts';
import { writePublish } from '../protocols/amqp091/codec/content-writer.ts';
import type { FrameReader } from '../protocols/amqp091/codec/frame-reader.ts';
import { type Arguments, methodId, writeMethod } from '../protocols/amqp091/codec/methods.ts';
import { ByteWriter } from '../support/bytes/byte-writer.ts';
import { getU64 } from '../support/bytes/bytes.ts';
import type { DestinationChannel, DestinationListener, SourceChannel } from './link-channels.ts';
import { LinkMessageReader } from './link-message.ts';
import { takeOffset } from './streams.ts';

const ACK = methodId('basic.ack');
const NACK = methodId('basic.nack');
const CANCEL = methodId('basic.cancel');

type Consume = Pick<Arguments<'basic.consume'>, 'queue' | 'consumerTag' | 'noAck' | 'arguments'>;

/** With `commitsAcks` the channel must be transactional. */
export function sourceOn(
  channel: ClientChannel,
  consume: Consume,
  { isStream, commitsAcks }: { readonly isStream: boolean; readonly commitsAcks: boolean },
): SourceChannel {
  const { queue, consumerTag } = consume;
  return {
    listen(listener) {
      const reader = new LinkMessageReader((message) => {
        if (isStream) takeOffset(message);
        listener.onMessage(message);
      });
      const onFrame = (frame: FrameReader): boolean => {
        if (frame.methodId === CANCEL) throw new Error(`the source cancelled the consumer of '${queue}'`);
        return reader.take(frame);
      };
      channel.listener = { onFrame, onReadEnd: () => listener.onReadEnd() };
    },
    setConsuming: (isConsuming) =>
      isConsuming ? channel.call('basic.consume', consume) : channel.call('basic.cancel', { consumerTag }),
    setReading: (isReading) => channel.client.setReading(isReading),
    ack: (deliveryTag, multiple) => channel.send('basic.ack', { deliveryTag, multiple }),
    giveBack: (deliveryTag) => channel.send('basic.nack', { deliveryTag, requeue: true }),
    commit: commitsAcks ? () => channel.call('tx.commit') : undefined,
  };
}

export async function destinationOn(
  channel: ClientChannel,
  isMandatory: boolean,
  listener: DestinationListener,
): Promise<DestinationChannel> {
  const { id, client } = channel;
  const capabilities = client.serverProperties.get('capabilities')?.asTable();
  const tracksResends = capabilities?.get('confirm_resends')?.asBoolean() === true;
  channel.send(tracksResends ? 'confirm.select-resends' : 'confirm.select');
  await channel.expect('confirm.select-ok');
  const returns = new LinkMessageReader((copy) => listener.onReturn(copy));
  const onFrame = (frame: FrameReader): boolean => {
    if (returns.take(frame)) return true;
    const { methodId: method, bytes, start } = frame;
    if (method !== ACK && method !== NACK) return false;
    const tag = getU64(bytes, start + 4);
    listener.onAnswer(bytes[start + 12] & 1 ? 1 : tag, tag, method === ACK ? 'taken' : 'refused');
    return true;
  };
  channel.listener = { onFrame, onReadEnd: () => listener.onReadEnd() };
  return {
    get blockedBy() {
      return client.blockedBy;
    },
    tracksResends,
    send(message) {
      const deliveryTag = message.refusedAs;
      if (deliveryTag !== undefined)
        client.outbox.write(writeMethod(new ByteWriter(), id, 'confirm.resend', { deliveryTag }).view());
      writePublish(client.outbox, id, client.frameMax, message, isMandatory);
    },
    describeRoute: ({ routingKey, exchange }) =>
      `key '${String(routingKey)}' on exchange '${String(exchange)}'`,
  };
}
