// AMQP URIs as RabbitMQ reads them. No error here repeats the text, which may hold a password.
import { UsageError } from './errors.ts';

const WHOLE = /^\d{1,9}$/;
const ANY = /./;

/** The keys of a query, and their values. */
const QUERY = {
  heartbeat: /^\d{1,4}$/,
  connection_timeout: WHOLE,
  auth_mechanism: /^(plain|amqplain|external)$/i,
  verify: /^verify_(peer|none)$/,
  server_name_indication: ANY,
  cacertfile: ANY,
  certfile: ANY,
  keyfile: ANY,
  password: ANY,
  // For AMQP 1.0.
  hostname: ANY,
  sasl: /^(plain|anon|external)$/i,
  // These change nothing that happens to a message, and are ignored.
  channel_max: WHOLE,
  frame_max: WHOLE,
  max_frame_size: WHOLE,
  idle_time_out: WHOLE,
  depth: WHOLE,
  fail_if_no_peer_cert: ANY,
};

const FORM =
  /^(amqps?):\/\/(?:([^/?#]*)@)?(\[[\da-f:.]+]|[^\s/?#:@]*)(?::(\d+))?(?:\/([^/?#@]*))?(?:\?(.*))?$/i;

export interface AmqpUri {
  readonly isSecure: boolean;
  /** Empty for the broker that reads the URI. */
  readonly host: string;
  readonly port: number;
  readonly user: string;
  readonly password: string;
  readonly vhost: string;
  readonly query: Readonly<Partial<Record<keyof typeof QUERY, string>>>;
  /** The URI without its credentials or its query, and so fit to show. */
  readonly shown: string;
}

export function parseAmqpUri(text: string, defaultVhost = '/'): AmqpUri {
  const [whole, scheme, login, host, port, path, query] = FORM.exec(text) ?? [];
  if (whole === undefined || Number(port ?? 0) > 0xffff) {
    throw new UsageError(
      'an AMQP URL looks like amqp://user:password@host:port/vhost, with any / ? or # in its parts percent-encoded',
    );
  }
  const isSecure = scheme.toLowerCase() === 'amqps';
  const [user, ...password] = (login || 'guest:guest').split(':').map(decode);
  // A login's parts are sent with NULs between them, so a NUL here could name another user.
  if ([user, ...password].some((part) => part.includes('\0')))
    throw new UsageError("a URL's user and password may not hold %00");
  const vhost = decode(path ?? '') || defaultVhost;
  if (Buffer.byteLength(vhost) > 255) throw new UsageError("a URL's vhost may have at most 255 bytes");
  return {
    isSecure,
    host: host.replace(/^\[(.*)]$/, '$1') || (port === undefined ? '' : 'localhost'),
    port: Number(port ?? (isSecure ? 5671 : 5672)),
    user,
    password: password.join(':'),
    vhost,
    query: Object.fromEntries((query ?? '').split('&').filter(Boolean).map(parsePair)),
    shown: `${scheme}://${host}${port === undefined ? '' : `:${port}`}${path === undefined ? '' : `/${path}`}`,
  };
}

function parsePair(pair: string): [string, string] {
  const [key, ...rest] = pair.split('=').map(decode);
  const value = rest.join('=');
  if (!Object.hasOwn(QUERY, key)) {
    // What does not look like a key may be the end of a password with a ? in it.
    const name = rest.length > 0 && /^[a-z_]+$/.test(key) ? ` '${key}'` : '';
    throw new UsageError(`unknown key${name} in a URL's query; expected ${Object.keys(QUERY).join(', ')}`);
  }
  if (!QUERY[key as keyof typeof QUERY].test(value))
    throw new UsageError(`'${key}' in a URL's query has a value that is not valid`);
  return [key, value];
}

function decode(part: string): string {
  try {
    return decodeURIComponent(part);
  } catch {
    throw new UsageError('a % in a URL must begin a percent-encoded character; write % itself as %25');
  }
}
