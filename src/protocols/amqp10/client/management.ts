import { Deferred } from '../../../support/async/deferred.ts';
import { Descriptor } from '../codec/descriptors.ts';
import { encode, SettleMode } from '../codec/performatives.ts';
import { Value } from '../codec/value.ts';
import { MANAGEMENT_ADDRESS } from '../format/addresses.ts';
import { PropertyField, Sections } from '../format/sections.ts';
import type { Amqp10Client } from './client.ts';

interface Reply {
  readonly status: number;
  readonly body: Value | undefined;
}

let pairs = 0;

/** Makes one request of RabbitMQ's management over AMQP, and resolves with the reply. It never settles if the connection ends. */
export async function manage(
  client: Amqp10Client,
  method: string,
  path: string,
  body = Value.NULL,
): Promise<Reply> {
  let room = new Deferred();
  const reply = new Deferred<Reply>();
  const pair = {
    name: `management ${++pairs}`,
    sendSettleMode: SettleMode.settled,
    source: encode('source', { address: MANAGEMENT_ADDRESS }),
    target: encode('target', { address: MANAGEMENT_ADDRESS }),
    properties: Value.record({ paired: Value.boolean(true) }),
  };
  const requests = await client.attach({ ...pair, isReceiver: false }, { onRoom: () => room.resolve() });
  const onMessage = (_id: number, _isSettled: boolean, bytes: Buffer, start: number, end: number): void => {
    const sections = new Sections();
    sections.point(Buffer.from(bytes.subarray(start, end)), 0, end - start);
    reply.resolve({
      status: Number(sections.property(PropertyField.subject)?.asText()),
      body: sections.bodyValue,
    });
  };
  (await client.attach({ ...pair, isReceiver: true }, { onMessage })).grantUpTo(1);
  while (!requests.hasRoom()) await (room = new Deferred()).promise;
  const properties = [
    Value.ulong(1),
    undefined,
    Value.string(path),
    Value.string(method),
    Value.string('$me'),
  ];
  const sections = [
    Value.list(properties).describedAs(Descriptor.properties),
    body.describedAs(Descriptor.value),
  ];
  requests.send(Buffer.concat(sections.map((section) => section.encode())), true);
  return reply.promise;
}
