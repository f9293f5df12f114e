// RabbitMQ's limits, timeouts, log level, definitions and cluster.
import { hostname } from 'node:os';
import { RABBITMQ_LOG_LEVELS } from '../../support/logger.ts';
import { machineMemoryBytes } from '../../support/machine-memory.ts';
import { parseRabbitmqSize } from '../../support/size-text.ts';
import type { Entry } from './entry.ts';
import { isOn, refuseValue, type Translation } from './translation.ts';

const SAME_VALUE = {
  heartbeat: 'heartbeat',
  cluster_name: 'clusterName',
  'product.name': 'productName',
  'stream.advertised_host': 'advertisedHost',
} as const;

export const DEFINITIONS_KEYS = ['definitions.local.path', 'load_definitions', 'management.load_definitions'];

export function translateResources(translation: Translation): void {
  for (const [key, name] of Object.entries(SAME_VALUE)) translation.set(name, translation.take(key));
  const timeout = translation.take('consumer_timeout');
  translation.set(
    'consumerTimeout',
    timeout,
    timeout?.value.replace(/^undefined$/, String(Number.MAX_SAFE_INTEGER)),
  );
  const type = translation.take('default_queue_type');
  translation.set('defaultQueueType', type, type?.value.replace(/^rabbit_(\w+)_queue$/, '$1'));
  const level = translation.take('log.console.level') ?? translation.take('log.default.level');
  translation.set(
    'logLevel',
    level,
    RABBITMQ_LOG_LEVELS.get(level?.value.toLowerCase() ?? '') ?? level?.value,
  );
  const expiry = translation.take('mqtt.max_session_expiry_interval_seconds');
  const age = expiry?.value.replace(/^\d+$/, (seconds) => `${Math.max(1, Number(seconds))}s`);
  translation.set('mqttMaxSessionExpiry', expiry, age === 'infinity' ? '100Y' : age);
  translateSizes(translation);
  translateDefinitions(translation);
  translateCluster(translation);
}

function translateSizes(translation: Translation): void {
  const largest = translation.take('max_message_size');
  translation.set('maxMessageSize', largest, largest && bytesOf(largest));
  const override = translation.take('total_memory_available_override_value');
  const memory = override === undefined ? machineMemoryBytes() : bytesOf(override);
  for (const [name, key] of [
    ['memoryLimit', 'vm_memory_high_watermark'],
    ['diskFreeLimit', 'disk_free_limit'],
  ] as const) {
    const [absolute, relative] = [translation.take(`${key}.absolute`), translation.take(`${key}.relative`)];
    if (absolute !== undefined) {
      translation.set(name, absolute, bytesOf(absolute));
      translation.ignore(relative, `${absolute.source} overrides it`);
    } else if (relative !== undefined) {
      const largestShare = name === 'memoryLimit' ? 1 : Infinity;
      const share = /^\d*\.?\d+$/.test(relative.value) ? Number(relative.value) : NaN;
      if (!(share <= largestShare)) refuseValue(relative, 'a share of the memory, such as 0.6');
      translation.set(name, relative, Math.floor(memory * share));
    } else if (name === 'memoryLimit') translation.set(name, override, Math.floor(0.6 * memory));
  }
}

function bytesOf(entry: Entry): number {
  return parseRabbitmqSize(entry.value) ?? refuseValue(entry, 'a size such as 1048576, 500MB or 2GiB');
}

function translateDefinitions(translation: Translation): void {
  const entries = DEFINITIONS_KEYS.flatMap((key) => translation.take(key) ?? []).filter(
    ({ value }) => value !== 'none',
  );
  const pathOf = ({ value }: Entry): string => value.replace(/^"(.*)"$/, '$1');
  const first = entries.at(0);
  translation.set('definitions', first, first && pathOf(first));
  for (const entry of entries)
    if (pathOf(entry) !== pathOf(first!))
      translation.refuse(
        entry,
        `${first!.source} names other definitions. Put the files in one directory, and name that`,
      );
  const skip = translation.take('definitions.skip_if_unchanged');
  translation.set('definitionsSkipUnchanged', skip, isOn(skip));
}

/** Containers that RabbitMQ would join into a cluster must not become separate brokers in silence. */
function translateCluster(translation: Translation): void {
  const entries = translation.takeUnder('cluster_formation');
  const peers = entries.filter(({ key }) => /classic_config\.nodes/i.test(key));
  const discovery = entries.find(({ key, value }) => /backend$/i.test(key) && !/classic/i.test(value));
  const joining = discovery ?? peers.at(1) ?? peers.find(({ value }) => !isThisMachine(value));
  if (joining !== undefined && translation.given.nats === undefined)
    translation.refuse(
      joining,
      "Keyway's nodes form a cluster only through NATS. Set nats, nats-monitor and node",
    );
  for (const entry of entries) translation.ignore(entry, 'nodes find each other through NATS');
}

/** `node` is a name such as `rabbit@host.example.com`. */
function isThisMachine(node: string): boolean {
  const shortName = (name: string): string => name.replace(/^.*@/, '').split('.')[0].toLowerCase();
  return ['localhost', shortName(hostname())].includes(shortName(node));
}
