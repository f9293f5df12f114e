import type { Entry } from './entry.ts';
import type { Translation } from './translation.ts';

/** What these plug-ins do is part of Keyway, or comes with a port that `listeners.ts` opens. */
const BUILT_IN = new Set(
  `management management_agent web_dispatch prometheus amqp1_0 amqp_client amqp10_client amqp10_common
  shovel shovel_management shovel_prometheus federation federation_common federation_management federation_prometheus
  exchange_federation queue_federation consistent_hash_exchange delayed_message_exchange event_exchange
  stream stream_common stream_management mqtt web_mqtt stomp web_stomp
  auth_mechanism_ssl auth_backend_oauth2 auth_backend_ldap`.split(/\s+/),
);

const WITHOUT_EFFECT: readonly (readonly [plugins: RegExp, reason: string])[] = [
  [/_exchange$|^sharding$|^jms_/, 'Keyway lacks this type of exchange, and refuses to declare it'],
  [/^peer_discovery_|^aws$|^autocluster$/, 'nodes find each other through NATS'],
  [/^auth_backend_/, 'Keyway lacks it, and does not start if a key selects it'],
  [/^top$|^tracing$|_examples$|^management_|^email$/, "Keyway's console lacks its pages"],
];

/** The plug-ins that RabbitMQ starts along with another. */
const DEPENDENCIES: readonly (readonly [dependent: RegExp, needed: string])[] = [
  [/_management$|^top$|^tracing$/, 'management'],
  [/^web_mqtt/, 'mqtt'],
  [/^web_mqtt/, 'web_mqtt'],
  [/^web_stomp/, 'stomp'],
  [/^web_stomp/, 'web_stomp'],
  [/^stream_management$/, 'stream'],
];

/** By name without `rabbitmq_`: each plug-in that is on, and the entry that turns it on. */
export type Plugins = ReadonlyMap<string, Entry>;

export function translatePlugins(translation: Translation, entries: readonly Entry[]): Plugins {
  const plugins = new Map<string, Entry>();
  for (const entry of entries) {
    const name = entry.key.replace(/^rabbitmq_/, '');
    plugins.set(name, entry);
    for (const [dependent, needed] of DEPENDENCIES) if (dependent.test(name)) plugins.set(needed, entry);
    if (BUILT_IN.has(name)) continue;
    const reason = WITHOUT_EFFECT.find(([pattern]) => pattern.test(name))?.[1];
    if (reason !== undefined) translation.ignore(entry, reason);
    else
      translation.refuse(
        entry,
        'Keyway lacks this plug-in, which may restrict logins or change what happens to messages',
      );
  }
  return plugins;
}
