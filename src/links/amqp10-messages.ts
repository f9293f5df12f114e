// A shovel's messages on their way to or from an end that speaks AMQP 1.0.
import type { ShovelSettings } from '../broker/definitions/links.ts';
import { encodeAddress as encodeAmqpAddress } from '../protocols/amqp091/codec/content-writer.ts';
import { AmqpMessage } from '../protocols/amqp091/format/amqp-message.ts';
import { toAmqp } from '../protocols/amqp091/format/convert.ts';
import { Descriptor } from '../protocols/amqp10/codec/descriptors.ts';
import { Value } from '../protocols/amqp10/codec/value.ts';
import { parseAddress } from '../protocols/amqp10/format/addresses.ts';
import { Amqp10Message } from '../protocols/amqp10/format/amqp10-message.ts';
import { toAmqp10 } from '../protocols/amqp10/format/convert.ts';
import { COPY_KEYS } from '../protocols/amqp10/format/headers.ts';
import { Sections } from '../protocols/amqp10/format/sections.ts';
import { NO_BYTES } from '../support/bytes/bytes.ts';
import type { LinkMessage } from './link-message.ts';
import type { ConsumeSpec } from './link-spec.ts';

const [EXCHANGE, ROUTING_KEY, COPY_KEYS_NAME] = ['x-exchange', 'x-routing-key', COPY_KEYS].map((name) =>
  Buffer.from(name),
);
const LONGEST_NAME = 255;

/** Gives a message that came by AMQP 1.0 the address, the properties and the body of 0-9-1. */
export function convertFromAmqp10(message: LinkMessage): void {
  const view = new Amqp10Message();
  const { sections } = view;
  sections.point(message.sections!, 0, message.sections!.length);
  view.flags = sections.locate().flags;
  const { properties, body } = toAmqp(view);
  const nameIn = (annotation: Buffer): Buffer => {
    const name = sections.find(sections.annotationsAt, annotation);
    return name?.isText && name.bytes.length <= LONGEST_NAME ? name.bytes : NO_BYTES;
  };
  message.address = encodeAmqpAddress(nameIn(EXCHANGE), nameIn(ROUTING_KEY));
  message.properties = properties.bytes.subarray(properties.start, properties.end);
  message.body = body;
  message.sections = undefined;
}

/** `stamp` says which shovel this is. The bare message is never changed. */
export function amqp10RewriterOf(
  settings: ShovelSettings,
  stamp: Record<string, string>,
): ConsumeSpec['rewrite'] {
  const addsStamp = settings['dest-add-forward-headers'] ?? settings['add-forward-headers'] ?? false;
  const addsTime = settings['dest-add-timestamp-header'] ?? settings['add-timestamp-header'] ?? false;
  const stamped = addsStamp ? ['shovelled-by', 'shovel-type', 'shovel-name', 'shovel-vhost'] : [];
  const added = stamped.map((name) => [`x-opt-${name}`, Value.string(stamp[name])] as const);
  const isToQueue = parseAddress(settings['dest-address']!)?.isQueue === true;
  const sections = new Sections();
  return (message) => {
    const bytes = (message.sections ??= sectionsOf(message));
    message.properties = message.body = NO_BYTES;
    sections.point(bytes, 0, bytes.length);
    // These keys would route the message to its extra queues again.
    const copyKeys = isToQueue ? sections.find(sections.locate().annotationsAt, COPY_KEYS_NAME) : undefined;
    if (addsStamp || addsTime || copyKeys !== undefined) {
      const annotations = new Map([...(sections.annotations?.asRecord() ?? []), ...added]);
      if (addsTime) annotations.set('x-opt-shovelled-timestamp', Value.long(Date.now()));
      if (copyKeys !== undefined) annotations.set('x-original-cc', copyKeys).delete(COPY_KEYS);
      const section = Value.record(Object.fromEntries(annotations)).describedAs(
        Descriptor.messageAnnotations,
      );
      const parts = [
        bytes.subarray(0, sections.headerEnd),
        section.encode(),
        bytes.subarray(sections.bareStart),
      ];
      message.sections = Buffer.concat(parts);
    }
    sections.clear();
    return true;
  };
}

function sectionsOf({ address, properties, body }: LinkMessage): Buffer {
  const view = new AmqpMessage().copy({ properties, body });
  view.pointAddress(address, 0);
  view.properties.check();
  view.admit();
  const { bytes, start, end } = toAmqp10(view).sections;
  return bytes.subarray(start, end);
}
