// What a migration means for the clients of RabbitMQ's plug-ins for other protocols.
import { counted } from '../../../../support/counted.ts';
import type { OriginConnection, Overview } from './origin.ts';

/** `name` is a part of the protocol's name in both brokers' lists of listeners and connections, such as `Web MQTT 5-0`. */
const PLUGINS = [
  { name: 'mqtt', title: 'MQTT', state: "MQTT's retained messages and wills" },
  { name: 'stomp', title: 'STOMP' },
  {
    name: 'stream',
    title: 'the stream protocol',
    state: "streams' stored offsets and publishers' sequences",
  },
];

export function reviewPlugins(
  origin: Overview,
  own: Overview,
  clients: readonly OriginConnection[],
): { unsupported: string[]; leftBehind: string[] } {
  const [unsupported, leftBehind]: string[][] = [[], []];
  for (const { name, title, state } of PLUGINS) {
    const speaks = ({ protocol }: { protocol?: string }): boolean =>
      protocol?.toLowerCase().includes(name) === true;
    const count = clients.filter(speaks).length;
    if (count > 0 && !own.listeners?.some(speaks))
      unsupported.push(
        `${counted(count, 'client')} of ${title}, until Keyway is started with --${name}-port`,
      );
    if (state !== undefined && origin.listeners?.some(speaks)) leftBehind.push(`any of ${state}`);
  }
  return { unsupported, leftBehind };
}
