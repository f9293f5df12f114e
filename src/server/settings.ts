import { parseAge } from '../broker/arguments/checks.ts';
import { parseNetworks } from '../protocols/shared/addresses.ts';
import { UsageError } from '../support/errors.ts';
import { LOG_LEVELS } from '../support/logger.ts';
import { machineMemoryBytes } from '../support/machine-memory.ts';
import { parseSize } from '../support/size-text.ts';
import { LDAP_SETTINGS, type LdapSettings } from './ldap-settings.ts';
import { OAUTH_SETTINGS, type OAuthSettings } from './oauth-settings.ts';
import { type DoorName, OFF, parsePort, planListeners, type Port, type Ports } from './ports.ts';
import { type DoorDescription, listDoors, WEB_DOORS } from './protocols.ts';
import { password, type Setting, text, wordsOf } from './setting-kinds.ts';

/** Spelt out, so that the package's declarations need none of the broker's types. */
const QUEUE_TYPES = ['classic', 'quorum', 'stream'] as const;
const LARGEST_MESSAGE_SIZE = 512 << 20;
/** A message of the largest size must fit into each share of the disk's reserve. */
const MESSAGES_IN_RESERVE = 4;
/** With less, an entry could be evicted as soon as it is written. */
const SMALLEST_AUDIT_LIMIT = 64 << 10;
const MOST_THREADS = 16;
const SWITCH = new Map(Object.entries({ on: true, true: true, off: false, false: false }));
const DEFAULT_CLUSTER = 'keyway';
/** No part of the prefix is empty or made of dots, since stores disagree on what such a key means. */
const ARCHIVE_URL = /^(s3:\/\/[a-z\d][a-z\d.-]{1,61}[a-z\d](?!.{514})(?:\/\.*[\w=-][\w.=-]*)*)\/?$/;

/** An object with a key for each door: the door's `name` or `tlsName`, followed by `Port`. */
function byDoor<Key extends 'name' | 'tlsName', Value>(
  key: Key,
  valueOf: (door: DoorDescription) => Value,
): Record<`${DoorDescription[Key]}Port`, Value> {
  const entries = listDoors().map((door) => [`${door[key]}Port`, valueOf(door)]);
  return Object.fromEntries(entries) as Record<`${DoorDescription[Key]}Port`, Value>;
}

export interface Settings extends Ports, OAuthSettings, LdapSettings {
  /** A `rabbitmq.conf`, which is read with the files beside it. Every other source of settings wins over it. */
  rabbitmqConf?: string | undefined;
  /** Where messages and definitions are kept. Without a directory, everything is in memory and ends with the broker. */
  dataDir?: string | undefined;
  /** The address to listen on, for each port that has no address of its own. */
  host: string;
  /** The addresses, or networks such as `10.0.0.0/8`, of the proxies that begin each connection with a PROXY header. */
  proxyProtocol?: readonly string[] | undefined;
  /** The path of a Unix socket on which the broker's own user has the whole HTTP API, with no login. */
  controlSocket?: string | undefined;
  /** The host that Pulsar's lookups are told. By default a client stays on the address that it dialled. */
  advertisedHost?: string | undefined;
  /** What AMQP clients are told that the broker is. */
  productName: string;
  /** The seconds between heartbeats that AMQP 0-9-1 clients are offered. */
  heartbeat: number;
  /** A certificate chain and its private key, as PEM files. With these, each door speaks TLS: on its port for TLS, or else on its own. */
  tlsCert?: string | undefined;
  tlsKey?: string | undefined;
  /** If false, a door with no port for TLS stays plain although there is a certificate. */
  tlsOnly: boolean;
  /** A PEM file of the authorities that sign clients' certificates. A certificate's common name is the user. */
  tlsClientCa?: string | undefined;
  /** If false, a certificate is no login, and `tlsClientCa` serves only `tlsClientRequired`. */
  tlsClientLogin: boolean;
  /** The doors whose TLS drops a client unless `tlsClientCa` vouches for its certificate. */
  tlsClientRequired: readonly DoorName[];
  /** This user is made if there is no administrator but guest. A new broker with an `adminUser` has no guest. */
  adminUser?: string | undefined;
  adminPassword?: string | undefined;
  /** Whether `adminUser` is left out if the definitions have any user. */
  adminUnlessImported?: boolean | undefined;
  /** Whether guest may log in from any address. A client with no credentials is still admitted from loopback only. */
  remoteGuest: boolean;
  /** A new broker's virtual host. By default `/`. */
  defaultVhost?: string | undefined;
  /** For each virtual host that has no default type of its own. */
  defaultQueueType?: (typeof QUEUE_TYPES)[number] | undefined;
  /** The milliseconds for which a quorum queue's consumer may hold a message, unless an argument says otherwise. */
  consumerTimeout?: number | undefined;
  /** The name by which clients and federation know this broker. */
  clusterName?: string | undefined;
  /** A file with the public key, in PEM or DER, or the shared secret of whoever else issues tokens. */
  tokenKey?: string | undefined;
  /** What the `aud` of that issuer's tokens must include. By default a token must name `keyway` or have no `aud`. */
  tokenAudience?: string | undefined;
  /** A file of definitions, or a directory of such files, which is imported before the ports open. */
  definitions?: string | undefined;
  /** Whether a file is left out if it is as it was at its last import. */
  definitionsSkipUnchanged: boolean;
  /** The main thread and the I/O threads together, so 1 or 0 starts no I/O thread. More need Linux. */
  threads: number | 'auto';
  /** The largest message body, in bytes. */
  maxMessageSize: number;
  /** Publishers are blocked while the process's resident memory is above this many bytes. */
  memoryLimit: number;
  /** Publishers are blocked while the data directory's disk has fewer free bytes than this. */
  diskFreeLimit: number;
  /** The most that held messages may take, in bytes. By default a tenth of the disk, of NATS's storage or of `memoryLimit`. */
  holdLimit?: number | undefined;
  /** For how long a message is held, such as `12h` or `3D`. */
  holdAge: string;
  /** The longest that an MQTT session outlives its connection, such as `12h` or `30D`. */
  mqttMaxSessionExpiry: string;
  /** Whether this broker adds to the audit trail. */
  audit: boolean;
  /** The most that the audit trail's entries may take, in bytes. By default 128 MiB or, in memory, 8 MiB. */
  auditLimit?: number | undefined;
  /** `s3://BUCKET/PREFIX`, to which streams' sealed segments go. Credentials are found as AWS's own tools find them. */
  archive?: string | undefined;
  /** The URL of a store that is not AWS's. Its buckets are addressed by path. */
  archiveEndpoint?: string | undefined;
  /** The NATS servers of a cluster, the nearest first. A URL may have a user and password, or a token. */
  nats?: readonly string[] | undefined;
  /** This node's name in the cluster. */
  node?: string | undefined;
  /** Tells apart clusters that share the NATS servers. */
  cluster: string;
  /** The servers' HTTP monitoring URLs, by which the node checks that each server syncs every write. */
  natsMonitor?: readonly string[] | undefined;
  /** Files: NATS credentials, the authority that signed the servers' certificates, and a client certificate. */
  natsCreds?: string | undefined;
  natsCa?: string | undefined;
  natsCert?: string | undefined;
  natsKey?: string | undefined;
  logLevel: (typeof LOG_LEVELS)[number];
}

function wholeNumber(value: unknown, largest: number): number | undefined {
  return /^\s*\d+\s*$/.test(scalar(value)) && Number(value) <= largest ? Number(value) : undefined;
}

const port = (help: string): Setting<Port> => ({
  placeholder: 'port',
  help: `${help}: PORT, ADDRESS:PORT or off; 0 picks a free one`,
  expected: 'a port from 0 to 65535, an address with a port such as 10.0.0.5:5672 or [::1]:5672, or off',
  parse: (value) => parsePort(scalar(value).trim()),
});

const size = (help: string, largest = Number.MAX_SAFE_INTEGER, smallest = 0): Setting<number> => ({
  placeholder: 'size',
  help,
  expected: `a size such as 1048576, 500MB or 2GiB${smallest > 0 ? `, at least ${smallest}` : ''}${largest < Number.MAX_SAFE_INTEGER ? `, up to ${largest}` : ''}`,
  parse(value) {
    const bytes = parseSize(scalar(value));
    return bytes !== undefined && bytes >= smallest && bytes <= largest ? bytes : undefined;
  },
});

const count = (placeholder: string, help: string, largest: number): Setting<number> => ({
  placeholder,
  help,
  expected: `a whole number of ${placeholder}, up to ${largest}`,
  parse: (value) => wholeNumber(value, largest),
});

const onOrOff = (help: string): Setting<boolean> => ({
  placeholder: 'on|off',
  help,
  expected: 'on or off',
  parse: (value) =>
    SWITCH.get(typeof value === 'boolean' ? String(value) : scalar(value).trim().toLowerCase()),
});

const choice = <Choice extends string>(
  placeholder: string,
  choices: readonly Choice[],
  help = '',
): Setting<Choice> => ({
  placeholder,
  help: help + choices.join(', '),
  expected: `one of ${choices.join(', ')}`,
  parse: (value) => choices.find((each) => each === scalar(value).trim().toLowerCase()),
});

const name = (help: string, others: string): Setting<string> => ({
  placeholder: 'name',
  help,
  expected: `up to 64 letters, digits or any of '${others}'`,
  parse: (value) => new RegExp(`^[a-z\\d${others}]{1,64}$`, 'i').exec(scalar(value).trim())?.[0],
});

/** A URL with no scheme gets the first of `schemes`. */
const urls = (help: string, schemes: readonly string[]): Setting<readonly string[]> => ({
  placeholder: 'urls',
  help,
  expected: `${schemes.map((scheme) => `${scheme}://`).join(' or ')} URLs with commas between them`,
  isSecret: true,
  parse(value) {
    const given = (Array.isArray(value) ? value : scalar(value).split(',')).map((each) =>
      scalar(each).trim(),
    );
    const all = given
      .filter(Boolean)
      .map((url) => URL.parse(url.includes('://') ? url : `${schemes[0]}://${url}`));
    const isValid =
      all.length > 0 && all.every((url) => url?.hostname && schemes.includes(url.protocol.slice(0, -1)));
    return isValid ? all.map(String) : undefined;
  },
});

const age = (help: string): Setting<string> => ({
  placeholder: 'age',
  help,
  expected: 'a whole number followed by s, m, h, D, M or Y',
  parse: (value) => (parseAge(scalar(value).trim()) === undefined ? undefined : scalar(value).trim()),
});

function scalar(value: unknown): string {
  return typeof value === 'string' || typeof value === 'number' ? String(value) : '';
}

export const SETTINGS: { readonly [Name in keyof Settings]-?: Setting<NonNullable<Settings[Name]>> } = {
  rabbitmqConf: text('file', 'a rabbitmq.conf, to be read with conf.d and enabled_plugins beside it'),
  dataDir: text('path', 'where messages and definitions are kept'),
  host: text(
    'address',
    'the address to listen on, for each port that has none of its own (default: 127.0.0.1)',
  ),
  ...byDoor('name', ({ title }) => port(`the port for ${title}`)),
  ...byDoor('tlsName', ({ title }) =>
    port(`a second port for ${title}, with TLS, which leaves the first plain`),
  ),
  proxyProtocol: {
    placeholder: 'addresses',
    help: 'the proxies that begin each connection with a PROXY header',
    expected: 'IP addresses, or networks such as 10.0.0.0/8, with commas between them',
    parse(value) {
      const entries = wordsOf(value);
      return entries && parseNetworks(entries) ? entries : undefined;
    },
  },
  controlSocket: text('path', "a Unix socket on which the broker's own user needs no login"),
  advertisedHost: text(
    'host',
    "the host that Pulsar's and stream clients are sent to (default: the address that they dialled)",
  ),
  productName: text('name', 'what AMQP clients are told that the broker is (default: Keyway)'),
  heartbeat: count('seconds', 'the heartbeat that AMQP 0-9-1 clients are offered (default: 60)', 0xffff),
  tlsCert: text('file', 'a PEM certificate chain, which turns on TLS for every protocol'),
  tlsKey: text('file', "the certificate's private key"),
  tlsOnly: onOrOff('with a certificate, a protocol with no port for TLS speaks TLS on its own (default: on)'),
  tlsClientCa: text('file', "the authorities that sign clients' certificates, whose common name is the user"),
  tlsClientLogin: onOrOff('such a certificate logs its client in (default: on)'),
  tlsClientRequired: {
    placeholder: 'protocols',
    help: 'the protocols whose TLS drops a client that has no such certificate, such as amqp,mqtt',
    expected: `some of ${listDoors()
      .map(({ name }) => settingKey(name))
      .join(', ')}, with commas between them`,
    parse(value) {
      const doors = wordsOf(value)?.map(
        (word) => listDoors().find(({ name }) => isSameName(name, word))?.name,
      );
      return doors?.every((door) => door !== undefined) ? doors : undefined;
    },
  },
  adminUser: text('name', 'a first administrator, who is made if there is none but guest'),
  adminPassword: password("that administrator's password"),
  adminUnlessImported: onOrOff(
    'leave that administrator and guest out if the definitions have any user (default: off)',
  ),
  remoteGuest: onOrOff('let guest log in from any address (default: off)'),
  defaultVhost: text('name', "a new broker's virtual host (default: /)"),
  defaultQueueType: choice('type', QUEUE_TYPES, 'for each virtual host with no default of its own: '),
  consumerTimeout: count(
    'milliseconds',
    "how long a quorum queue's consumer may hold a message (default: 1800000)",
    Number.MAX_SAFE_INTEGER,
  ),
  clusterName: text('name', 'the name by which clients and federation know this broker (default: random)'),
  tokenKey: text('file', "the public key or shared secret that verifies another issuer's tokens"),
  tokenAudience: text('name', 'the audience that those tokens must name (default: keyway, or none)'),
  ...OAUTH_SETTINGS,
  ...LDAP_SETTINGS,
  definitions: text('file', 'definitions to import at start, or a directory of them'),
  definitionsSkipUnchanged: onOrOff(
    'import a file only if it has changed since its last import (default: off)',
  ),
  threads: {
    placeholder: 'count',
    help: 'the main thread and the threads that take over its sockets and TLS',
    expected: `auto, or a whole number up to ${MOST_THREADS}`,
    parse: (value) =>
      scalar(value).trim().toLowerCase() === 'auto' ? 'auto' : wholeNumber(value, MOST_THREADS),
  },
  maxMessageSize: size('the largest message body (default: 16MiB)', LARGEST_MESSAGE_SIZE),
  memoryLimit: size(
    'block publishers above this much resident memory (default: 60% of the machine or container)',
  ),
  diskFreeLimit: size(
    'block publishers below this much free disk (default: 128MiB, or four of the largest messages if that is more)',
  ),
  holdLimit: size('the most that held messages may take (default: a tenth of the disk, or of NATS)'),
  holdAge: age('for how long a message is held (default: 3D)'),
  mqttMaxSessionExpiry: age('the longest that an MQTT session outlives its connection (default: 1D)'),
  audit: onOrOff('keep an audit trail (default: on)'),
  auditLimit: size(
    'the most that the audit trail may take (default: 128MiB)',
    undefined,
    SMALLEST_AUDIT_LIMIT,
  ),
  archive: {
    placeholder: 'url',
    help: "keep streams' older messages in object storage, at s3://BUCKET/PREFIX",
    expected:
      "s3://BUCKET or s3://BUCKET/PREFIX, with a prefix of up to 512 letters, digits or any of '/._=-'",
    isSecret: true,
    parse: (value) => ARCHIVE_URL.exec(scalar(value).trim())?.[1],
  },
  archiveEndpoint: {
    placeholder: 'url',
    help: "the URL of an object store that is not AWS's",
    expected: 'an http:// or https:// URL without a user, password or query',
    isSecret: true,
    parse(value) {
      const url = URL.parse(scalar(value).trim());
      return url && /^https?:$/.test(url.protocol) && url.href === url.origin + url.pathname
        ? url.href
        : undefined;
    },
  },
  nats: urls("join a cluster on these NATS servers, this machine's own first", ['nats', 'tls']),
  node: name("this node's name in the cluster", '@._-'),
  cluster: name(`tells apart clusters that share the NATS servers (default: ${DEFAULT_CLUSTER})`, '-'),
  natsMonitor: urls(
    "the NATS servers' monitoring ports, by which their syncing, room and replicas are watched",
    ['http', 'https'],
  ),
  natsCreds: text('file', 'credentials for NATS'),
  natsCa: text('file', "the authority that signed the NATS servers' certificates"),
  natsCert: text('file', 'a PEM certificate to show to NATS'),
  natsKey: text('file', "that certificate's private key"),
  logLevel: choice('level', LOG_LEVELS, 'the least that is logged: '),
};

export const SETTING_NAMES = Object.keys(SETTINGS) as (keyof Settings)[];

/** The defaults of `startBroker`. */
export function embeddedDefaults(): Settings {
  return {
    host: '127.0.0.1',
    ...byDoor('name', ({ defaultPort }) => (defaultPort === undefined ? OFF : 0)),
    productName: 'Keyway',
    heartbeat: 60,
    tlsOnly: true,
    tlsClientLogin: true,
    tlsClientRequired: [],
    remoteGuest: false,
    definitionsSkipUnchanged: false,
    threads: 1,
    maxMessageSize: 16 << 20,
    memoryLimit: Math.floor(0.6 * machineMemoryBytes()),
    diskFreeLimit: 128 << 20,
    holdAge: '3D',
    mqttMaxSessionExpiry: '1D',
    audit: true,
    cluster: DEFAULT_CLUSTER,
    logLevel: 'silent',
  };
}

/** The given settings, and defaults for the rest. */
export function withDefaults(given: Partial<Settings>, defaults: Partial<Settings> = {}): Settings {
  const settings = { ...embeddedDefaults(), ...defaults, ...given };
  if (given.diskFreeLimit === undefined)
    settings.diskFreeLimit = Math.max(settings.diskFreeLimit, MESSAGES_IN_RESERVE * settings.maxMessageSize);
  return settings;
}

/** The defaults in which `keyway serve` differs from `startBroker`. */
export const SERVE_DEFAULTS = {
  dataDir: './keyway-data',
  ...byDoor('name', ({ defaultPort }) => defaultPort ?? OFF),
  threads: 'auto',
  logLevel: 'info',
} satisfies Partial<Settings>;

/** `source` says where the value came from, as the user would know it. */
export function parseSetting(name: keyof Settings, value: unknown, source: string): Partial<Settings> {
  const setting = SETTINGS[name];
  const parsed = setting.parse(value);
  if (parsed !== undefined) return { [name]: parsed };
  throw new UsageError(
    `${source} must be ${setting.expected}${setting.isSecret ? '' : `, not ${JSON.stringify(value)}`}`,
  );
}

/** `dataDir` is the key `data-dir`, the flag `--data-dir` and the variable `KEYWAY_DATA_DIR`. */
export function settingKey(name: string): string {
  return name.replaceAll(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`);
}

/** Users may write a name in any letter case, and with dashes, underscores or neither. */
export function isSameName(one: string, other: string): boolean {
  const plain = (text: string): string => text.replaceAll(/[-_]/g, '').toLowerCase();
  return plain(one) === plain(other);
}

function checkTls(settings: Settings): void {
  const { tlsCert, tlsKey, tlsClientCa } = settings;
  if ((tlsCert === undefined) !== (tlsKey === undefined))
    throw new UsageError('tls-cert and tls-key must be given together');
  const secure = planListeners(settings).filter(({ isSecure }) => isSecure);
  const needy = secure.at(0)?.setting ?? (tlsClientCa && 'tlsClientCa');
  if (tlsCert === undefined && needy !== undefined)
    throw new UsageError(`--${settingKey(needy)} needs --tls-cert and --tls-key`);
  for (const name of settings.tlsClientRequired) {
    if (tlsClientCa === undefined) throw new UsageError('--tls-client-required needs --tls-client-ca');
    if (!secure.some(({ door }) => door === name))
      throw new UsageError(
        `--tls-client-required names ${settingKey(name)}, which has no port that speaks TLS`,
      );
  }
}

export function checkTogether(settings: Settings): void {
  checkTls(settings);
  const listeners = planListeners(settings);
  for (const { name, carries } of WEB_DOORS) {
    const web = listeners.find(({ door }) => door === name);
    if (web !== undefined && !listeners.some(({ door }) => door === carries))
      throw new UsageError(`--${settingKey(web.setting)} needs --${carries}-port`);
  }
  if (Number(settings.threads) > 1 && process.platform !== 'linux')
    throw new UsageError('--threads above 1 needs Linux');
  if (settings.archiveEndpoint !== undefined && settings.archive === undefined)
    throw new UsageError('--archive-endpoint needs --archive, the bucket and prefix');
  if (settings.archive !== undefined && settings.dataDir === undefined)
    throw new UsageError(
      '--archive needs a data directory: a broker in memory would leave its objects behind at each stop',
    );
  // A broker that was meant to be in a cluster must not start on its own in silence.
  const { nats, node, cluster, natsMonitor, natsCreds, natsCa, natsCert, natsKey } = settings;
  if (nats !== undefined && node === undefined)
    throw new UsageError('--nats needs --node, the name of this node');
  if (nats !== undefined && natsMonitor === undefined)
    throw new UsageError(
      "--nats needs --nats-monitor, every NATS server's http_port, to check that each has sync_interval: always",
    );
  const given = node ?? natsMonitor ?? natsCreds ?? natsCa ?? natsCert ?? natsKey;
  if (nats === undefined && (given !== undefined || cluster !== DEFAULT_CLUSTER))
    throw new UsageError(
      '--node, --cluster and the --nats-* settings need --nats, the servers of the cluster',
    );
}
