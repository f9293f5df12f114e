// RabbitMQ's ports and their TLS.
import { isIPv6 } from 'node:net';
import { isAnyAddress } from '../../broker/listeners.ts';
import { authorityOf } from '../../protocols/shared/addresses.ts';
import { pushTo } from '../../support/collections/push-to.ts';
import { type DoorName, OFF, type Ports } from '../ports.ts';
import { translateClientCertificates } from './client-certificates.ts';
import type { Entry } from './entry.ts';
import type { Plugins } from './plugins.ts';
import { isOn, type Translation } from './translation.ts';

interface PortGroup {
  /** AMQP needs no plug-in. */
  readonly plugin?: string;
  /** Comes before `.tcp` and `.ssl`. */
  readonly prefix: string;
  readonly plain: keyof Ports;
  readonly secure: keyof Ports;
  readonly usualPort: number;
}

const PORT_GROUPS: readonly PortGroup[] = [
  { prefix: 'listeners', plain: 'amqpPort', secure: 'amqpsPort', usualPort: 5672 },
  { plugin: 'management', prefix: 'management', plain: 'httpPort', secure: 'httpsPort', usualPort: 15672 },
  {
    plugin: 'prometheus',
    prefix: 'prometheus',
    plain: 'metricsPort',
    secure: 'metricsTlsPort',
    usualPort: 15692,
  },
  {
    plugin: 'stream',
    prefix: 'stream.listeners',
    plain: 'streamPort',
    secure: 'streamTlsPort',
    usualPort: 5552,
  },
  { plugin: 'mqtt', prefix: 'mqtt.listeners', plain: 'mqttPort', secure: 'mqttsPort', usualPort: 1883 },
  {
    plugin: 'web_mqtt',
    prefix: 'web_mqtt',
    plain: 'webMqttPort',
    secure: 'webMqttTlsPort',
    usualPort: 15675,
  },
  { plugin: 'stomp', prefix: 'stomp.listeners', plain: 'stompPort', secure: 'stompsPort', usualPort: 61613 },
  {
    plugin: 'web_stomp',
    prefix: 'web_stomp',
    plain: 'webStompPort',
    secure: 'webStompTlsPort',
    usualPort: 15674,
  },
];

/** `plugins` is undefined if nothing lists them, and then a port's key is enough to open the port. */
export function translateListeners(translation: Translation, plugins: Plugins | undefined): void {
  renameOldKeys(translation);
  const authentication = translation.take('prometheus.authentication.enabled');
  for (const group of PORT_GROUPS) {
    const { plugin, prefix } = group;
    const [plain, secure] = ['tcp', 'ssl'].map((kind) => takePort(translation, `${prefix}.${kind}`, group));
    const enabling = plugin === undefined ? undefined : plugins?.get(plugin);
    if (plugin !== undefined && plugins !== undefined && enabling === undefined) {
      for (const entry of [plain, secure]) translation.ignore(entry, `rabbitmq_${plugin} is not enabled`);
      if (plugin === 'management') closeHttpPort(translation);
    } else if (plugin === 'prometheus' && isOn(authentication)) {
      translation.ignore(
        plain ?? secure ?? enabling,
        'metrics with a login are at /metrics on the HTTP port',
      );
    } else {
      translation.set(group.secure, secure);
      // These two plug-ins drop their usual port once they are given a port for TLS.
      const isReplaced = secure !== undefined && (plugin === 'management' || plugin === 'prometheus');
      if (plain !== undefined) translation.set(group.plain, plain);
      else if (isReplaced) translation.set(group.plain, secure, OFF);
      else if (plugin !== 'management' && translation.given[group.plain] === undefined)
        translation.set(group.plain, enabling, group.usualPort);
    }
  }
  translateCertificate(translation);
  keepPulsarBehindAmqp(translation);
}

function renameOldKeys(translation: Translation): void {
  for (const entry of translation.takeUnder('web_stomp.port')) translation.add(entry, 'web_stomp.tcp.port');
  const kind = isOn(translation.take('management.listener.ssl')) ? 'ssl' : 'tcp';
  for (const entry of translation.takeUnder('management.listener'))
    translation.add(entry, entry.key.replace(/listener\.ssl_opts/i, 'ssl').replace(/listener/i, kind));
}

/** Gives an entry whose value is a Keyway port. */
function takePort(translation: Translation, key: string, { usualPort }: PortGroup): Entry | undefined {
  if (key.includes('listeners.')) {
    const all = translation.takeUnder(key);
    const none = all.find(({ value }) => value.toLowerCase() === 'none');
    // Of IPv4 and IPv6 on the same port, IPv4 is what clients are most likely to use.
    const first = none ?? all.find(({ value }) => value.split(':').length < 3) ?? all.at(0);
    for (const other of all)
      if (other !== first) translation.ignore(other, `the port is set by ${first!.source}`);
    const [, address, port] = /^(?:\[?(.*?)]?:)?([^:]*)$/.exec(first?.value ?? '')!;
    return first && { ...first, value: none ? OFF : portOf(address, port) };
  }
  const [none, address, port] = ['listener', 'ip', 'port'].map((part) => translation.take(`${key}.${part}`));
  const entry = none ?? port ?? (key.endsWith('.tcp') ? address : undefined);
  return entry && { ...entry, value: none ? OFF : portOf(address?.value, port?.value ?? String(usualPort)) };
}

const portOf = (address: string | undefined, port: string): string =>
  address ? authorityOf(isIPv6(address) ? address : address.toLowerCase(), port) : port;

function closeHttpPort({ given, settings, notices }: Translation): void {
  if (given.httpPort !== undefined) return;
  settings.httpPort = OFF;
  notices.push('the HTTP port is off, since rabbitmq_management is not enabled: set http-port to open it');
}

/** RabbitMQ has a certificate for each group of ports, and Keyway has one for all. */
function translateCertificate(translation: Translation): void {
  const { settings, given } = translation;
  const isOpen = ({ secure }: PortGroup): boolean => (given[secure] ?? settings[secure] ?? OFF) !== OFF;
  const prefixOf = ({ prefix }: PortGroup): string =>
    prefix.endsWith('listeners') ? 'ssl_options' : `${prefix}.ssl`;
  const inUse = new Map<string, DoorName[]>();
  for (const group of PORT_GROUPS.filter(isOpen))
    pushTo(inUse, prefixOf(group), group.plain.replace(/Port$/, '') as DoorName);
  for (const prefix of new Set(PORT_GROUPS.map(prefixOf))) {
    if (!inUse.has(prefix)) {
      for (const entry of translation.takeUnder(prefix)) translation.ignore(entry, 'no port for TLS uses it');
      continue;
    }
    translation.setForAllPorts('tlsCert', translation.take(`${prefix}.certfile`));
    translation.setForAllPorts('tlsKey', translation.take(`${prefix}.keyfile`));
    checkVersions(translation, prefix);
  }
  translateClientCertificates(translation, inUse);
  if (settings.tlsCert === undefined) return;
  settings.tlsKey ??= settings.tlsCert;
  settings.tlsOnly = false;
}

function checkVersions(translation: Translation, prefix: string): void {
  const versions = translation.takeUnder(`${prefix}.versions`);
  if (versions.length > 0 && !versions.some(({ value }) => /^tlsv1\.2$/i.test(value)))
    translation.refuse(
      versions[0],
      'Keyway takes TLS 1.2 and 1.3. For 1.3 alone, set NODE_OPTIONS=--tls-min-v1.3',
    );
  else for (const entry of versions) translation.ignore(entry, 'Keyway takes TLS 1.2 and 1.3');
}

/** Whoever has kept plain AMQP off the network would not expect another plain port there. */
function keepPulsarBehindAmqp({ given, settings, notices }: Translation): void {
  const [, address] = /^\[?(.*?)]?:\d+$/.exec(String(settings.amqpPort)) ?? [];
  const isRestricted = settings.amqpPort === OFF || (address !== undefined && !isAnyAddress(address));
  if (!isRestricted || given.pulsarPort !== undefined) return;
  settings.pulsarPort = OFF;
  notices.push(
    "Pulsar's port is off, since plain AMQP is off or has an address of its own: set pulsar-port to open it",
  );
}
