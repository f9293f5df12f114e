// The parameters of shovels and federation. A parameter is checked here, but stored as it was given.
import { z } from 'zod';
import { tableFromJson } from '../../message/field-table.ts';
import { type AmqpUri, parseAmqpUri } from '../../support/amqp-uri.ts';
import { describeError } from '../../support/errors.ts';
import { GUEST } from '../access/users.ts';
import { checkUpgraded, type FeatureLevels } from '../cluster/feature-level.ts';
import { emptyListAsObject, innerTableShape, textShape } from './shapes.ts';

const MOST_URIS = 32;
const MOST_PREFETCH = 65_535;
const LONGEST_DELAY_SECONDS = 86_400;
/** Ten years, as in RabbitMQ. */
const LONGEST_DURATION_SECONDS = 315_360_000;
const MOST_HOPS = 255;
const MOST_UPSTREAMS = 1000;

/** A refinement that fails with whatever `check` throws. */
const passing =
  <Value>(check: (value: Value) => unknown) =>
  (value: Value, context: z.RefinementCtx): void => {
    try {
      check(value);
    } catch (error) {
      context.addIssue({ code: 'custom', message: describeError(error) });
    }
  };

const uris = z
  .union([z.string(), z.array(z.string()).min(1).max(MOST_URIS)], 'expected an AMQP URI, or a list of them')
  .transform((given) => [given].flat())
  .superRefine(passing((all) => all.map((uri) => parseAmqpUri(uri))));
const shortText = textShape(255);
const name = shortText.min(1);
const address = textShape(2048).min(1);
const table = innerTableShape.superRefine(passing((entries) => tableFromJson(entries)));
const count = z.int().min(0);
const prefetch = count.max(MOST_PREFETCH);
const delay = z.number().min(0).max(LONGEST_DELAY_SECONDS);
const ackMode = z.enum(['on-confirm', 'on-publish', 'no-ack']);
const protocol = z.enum(['amqp091', 'amqp10', 'local'], 'expected amqp091, amqp10 or local');
const deleteAfter = z.union(
  [z.enum(['never', 'queue-length']), count],
  'expected never, queue-length or a count',
);

const publishProperties = z.preprocess(
  emptyListAsObject,
  z
    .strictObject({
      content_type: shortText,
      content_encoding: shortText,
      delivery_mode: z.literal([1, 2]),
      priority: count.max(255),
      correlation_id: shortText,
      reply_to: shortText,
      expiration: shortText.regex(/^\d+$/, 'expected a number of milliseconds, as text'),
      message_id: shortText,
      timestamp: count,
      type: shortText,
      user_id: shortText,
      app_id: shortText,
      cluster_id: shortText,
    })
    .partial(),
);

const ENDS = ['src', 'dest'] as const;
const ONLY_FOR_AMQP_091 = {
  src: /^(src-(queue|exchange|consumer-args|auto-delete)|await-consumer-of)/,
  dest: /^(dest-(queue|exchange)|(dest-)?publish-properties)/,
};

/** An end that speaks AMQP 1.0 has an address, in place of all that names a queue or an exchange. */
function checkProtocol(shovel: Readonly<Record<string, unknown>>, end: (typeof ENDS)[number]): void {
  const isAmqp10 = shovel[`${end}-protocol`] === 'amqp10';
  if (isAmqp10 !== `${end}-address` in shovel)
    throw new Error(`${end}-address and the ${end}-protocol amqp10 go together`);
  if (!isAmqp10) return;
  const misplaced = Object.keys(shovel).find((key) => ONLY_FOR_AMQP_091[end].test(key));
  if (misplaced !== undefined) throw new Error(`${misplaced} does not go with the ${end}-protocol amqp10`);
  if (end === 'src' && (shovel['src-delete-after'] ?? shovel['delete-after']) === 'queue-length')
    throw new Error('src-delete-after cannot be queue-length with the src-protocol amqp10');
}

export const shovelShape = z
  .strictObject({
    'src-uri': uris,
    'src-protocol': protocol,
    'src-address': address,
    'src-queue': name,
    'src-queue-args': table,
    'src-exchange': name,
    'src-exchange-key': shortText,
    'src-consumer-args': table,
    'src-consumer-name': shortText,
    'src-predeclared': z.boolean(),
    'src-auto-delete': z.boolean(),
    'src-prefetch-count': prefetch,
    'src-delete-after': deleteAfter,
    'src-delete-after-duration': count.min(1).max(LONGEST_DURATION_SECONDS),
    'dest-uri': uris,
    'dest-protocol': protocol,
    'dest-address': address,
    'dest-queue': name,
    'dest-queue-args': table,
    'dest-exchange': shortText,
    'dest-exchange-key': shortText,
    'dest-predeclared': z.boolean(),
    'dest-add-forward-headers': z.boolean(),
    'dest-add-timestamp-header': z.boolean(),
    'dest-publish-properties': publishProperties,
    'ack-mode': ackMode,
    'reconnect-delay': delay,
    'await-consumer-of': name,
    // RabbitMQ's older names for the same settings.
    'prefetch-count': prefetch,
    'delete-after': deleteAfter,
    'add-forward-headers': z.boolean(),
    'add-timestamp-header': z.boolean(),
    'publish-properties': publishProperties,
  })
  .partial()
  .required({ 'src-uri': true, 'dest-uri': true })
  .superRefine(
    passing((shovel: Record<string, unknown>) => ENDS.forEach((end) => checkProtocol(shovel, end))),
  )
  .refine(
    (shovel) => 'src-address' in shovel || 'src-queue' in shovel !== 'src-exchange' in shovel,
    'a shovel needs one source: src-queue or src-exchange',
  )
  .refine(
    (shovel) => !('dest-queue' in shovel && 'dest-exchange' in shovel),
    'a shovel cannot have both dest-queue and dest-exchange',
  )
  .refine(
    (shovel) => !('await-consumer-of' in shovel && shovel['ack-mode'] === 'no-ack'),
    'await-consumer-of gives messages back, which no-ack cannot',
  );

const upstreamOptions = z
  .strictObject({
    uri: uris,
    exchange: shortText,
    queue: shortText,
    'queue-type': z.enum(['classic', 'quorum']),
    'consumer-tag': shortText,
    expires: count.nullable(),
    'message-ttl': count.nullable(),
    'max-hops': count.max(MOST_HOPS),
    'prefetch-count': prefetch,
    'reconnect-delay': delay,
    'ack-mode': ackMode,
    'trust-user-id': z.boolean(),
    'resource-cleanup-mode': z.enum(['default', 'never']),
    // These settings change nothing that happens to a message, and are ignored.
    'ha-policy': z.string(),
    'bind-nowait': z.boolean(),
    'channel-use-mode': z.enum(['multiple', 'single']),
  })
  .partial();

export const upstreamShape = upstreamOptions.required({ uri: true });
export const upstreamSetShape = z.array(upstreamOptions.extend({ upstream: z.string() })).max(MOST_UPSTREAMS);

export type ShovelSettings = z.infer<typeof shovelShape>;
export type UpstreamSettings = z.infer<typeof upstreamShape>;

const URI_KEYS = ['uri', 'src-uri', 'dest-uri'] as const;
type LinkSettings = Partial<Record<(typeof URI_KEYS)[number], string[]>>;

/** The shape of a parameter's value, by its component. */
export const LINK_SHAPES = new Map<string, z.ZodType<LinkSettings | LinkSettings[]>>([
  ['shovel', shovelShape],
  ['federation-upstream', upstreamShape],
  ['federation-upstream-set', upstreamSetShape],
]);

/** A node of the first feature level cannot run a shovel that has one of these. */
const NEWER_KEYS = ['src-address', 'dest-address', 'src-delete-after-duration'];

/** Refuses settings that some node of the cluster could not read. */
export function checkReadableBy(cluster: FeatureLevels, settings: object): void {
  const key = NEWER_KEYS.find((each) => each in settings);
  if (key !== undefined) checkUpgraded(cluster, `given a shovel with ${key}`);
}

/** Says why only an administrator may use the URI, if it relies on the broker's own loopback address or files. */
export function privilegeOf({ host, user, query }: AmqpUri): string | undefined {
  if (host === '') return undefined;
  // An anonymous login is taken for guest's.
  if (user === GUEST || query.sasl?.toLowerCase() === 'anon')
    return `only an administrator's link may log in as ${GUEST}`;
  const namesFiles = query.cacertfile ?? query.certfile ?? query.keyfile;
  return namesFiles && "only an administrator's link may name files";
}

export function findPrivilege(settings: LinkSettings | LinkSettings[]): string | undefined {
  for (const each of [settings].flat()) {
    for (const key of URI_KEYS) {
      const privilege = each[key]?.map((uri) => privilegeOf(parseAmqpUri(uri))).find(Boolean);
      if (privilege !== undefined) return `${key}: ${privilege}`;
    }
  }
  return undefined;
}

/** A parameter's value, with the credentials taken out of its URIs. */
export function withoutCredentials(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(withoutCredentials);
  const shown = (uris: string | string[]): unknown =>
    Array.isArray(uris) ? uris.map(shown) : parseAmqpUri(uris).shown;
  const settings = { ...(value as Record<string, unknown>) };
  for (const key of URI_KEYS) settings[key] &&= shown(settings[key] as string | string[]);
  return settings;
}
