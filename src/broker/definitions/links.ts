// The parameters of shovels and federation. They are checked and stored as they came.
import { z } from 'zod';
import { tableShape } from './shapes.ts';

const uri = z.string().regex(/^amqps?:\/\//, 'expected a URI that begins with amqp:// or amqps://');
const uris = z.union([uri, z.array(uri).min(1)], 'expected an amqp:// or amqps:// URI, or a list of them');
const count = z.int().min(0);
const ackMode = z.enum(['on-confirm', 'on-publish', 'no-ack']);
const protocol = z.enum(['amqp091', 'amqp10', 'local']);
const deleteAfter = z.union([z.enum(['never', 'queue-length']), count]);

const shovelShape = z
  .strictObject({
    'src-uri': uris,
    'src-protocol': protocol,
    'src-queue': z.string(),
    'src-queue-args': tableShape,
    'src-exchange': z.string(),
    'src-exchange-key': z.string(),
    'src-address': z.string(),
    'src-consumer-args': tableShape,
    'src-consumer-name': z.string(),
    'src-predeclared': z.boolean(),
    'src-prefetch-count': count,
    'src-delete-after': deleteAfter,
    'dest-uri': uris,
    'dest-protocol': protocol,
    'dest-queue': z.string(),
    'dest-queue-args': tableShape,
    'dest-exchange': z.string(),
    'dest-exchange-key': z.string(),
    'dest-address': z.string(),
    'dest-predeclared': z.boolean(),
    'dest-add-forward-headers': z.boolean(),
    'dest-add-timestamp-header': z.boolean(),
    'dest-publish-properties': tableShape,
    'dest-properties': tableShape,
    'dest-application-properties': tableShape,
    'dest-message-annotations': tableShape,
    'ack-mode': ackMode,
    'reconnect-delay': z.number().min(0),
    // The names from before a shovel had two protocols.
    'prefetch-count': count,
    'delete-after': deleteAfter,
    'add-forward-headers': z.boolean(),
    'publish-properties': tableShape,
  })
  .partial()
  .required({ 'src-uri': true, 'dest-uri': true })
  .refine(
    (shovel) => ['src-queue', 'src-exchange', 'src-address'].filter((key) => key in shovel).length === 1,
    'a shovel needs one source: src-queue or src-exchange',
  )
  .refine(
    (shovel) => !('dest-queue' in shovel && 'dest-exchange' in shovel),
    'a shovel cannot have both dest-queue and dest-exchange',
  );

const upstreamOptions = z
  .strictObject({
    uri: uris,
    exchange: z.string(),
    queue: z.string(),
    'queue-type': z.enum(['classic', 'quorum']),
    'consumer-tag': z.string(),
    expires: count.nullable(),
    'message-ttl': count.nullable(),
    'max-hops': count,
    'prefetch-count': count,
    'reconnect-delay': z.number().min(0),
    'ack-mode': ackMode,
    'trust-user-id': z.boolean(),
    'ha-policy': z.string(),
    'bind-nowait': z.boolean(),
    'channel-use-mode': z.enum(['multiple', 'single']),
    'resource-cleanup-mode': z.enum(['default', 'never']),
  })
  .partial();

/** The shape of a parameter's value, by its component. */
export const LINK_SHAPES: ReadonlyMap<string, z.ZodType> = new Map<string, z.ZodType>([
  ['shovel', shovelShape],
  ['federation-upstream', upstreamOptions.required({ uri: true })],
  ['federation-upstream-set', z.array(upstreamOptions.extend({ upstream: z.string() }))],
]);

/** Its key among a virtual host's parameters. */
export function parameterKey(component: string, name: string): string {
  return `${component} ${name}`;
}
