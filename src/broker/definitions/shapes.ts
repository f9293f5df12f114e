// Users, permissions, policies and limits in the JSON that RabbitMQ's API and definitions files share.
import { z } from 'zod';
import { type Json, MAX_TABLE_DEPTH } from '../../message/field-table.ts';
import { preconditionFailed } from '../../support/errors.ts';
import { MIGRATION_LEDGER } from '../../support/migration-ledger.ts';
import { readHash } from '../access/hash-formats.ts';
import { NO_PASSWORD, PASSWORD_ALGORITHMS, type PasswordHash } from '../access/passwords.ts';
import { QUEUE_TYPES } from '../arguments/queue-arguments.ts';
import { type Policy, SCOPES } from '../policies/policy.ts';
import { isWithinSize, TOO_LARGE } from './json-size.ts';

/** For a value from `JSON.parse`, which is known to be JSON without a walk. */
const anyJsonShape = z
  .custom<Json>((value) => value !== undefined, 'a value is required')
  .refine((value) => isWithinDepth(value, MAX_TABLE_DEPTH), `nested over ${MAX_TABLE_DEPTH} deep`);

/** `JSON.parse` can read what is too deep for `JSON.stringify` to store. */
function isWithinDepth(value: Json, depth: number): boolean {
  if (typeof value !== 'object' || value === null) return true;
  return depth > 0 && Object.values(value).every((each) => isWithinDepth(each, depth - 1));
}

/** Erlang writes an empty table as `[]`. */
export const emptyListAsObject = (value: unknown): unknown =>
  value === null || (Array.isArray(value) && value.length === 0) ? {} : value;

const nullAsAbsent = <Value>(shape: z.ZodType<Value>): z.ZodOptional<z.ZodType<Value | undefined>> =>
  z.preprocess((value) => value ?? undefined, shape.optional()).optional();

/** Put this shape first in a pipe, so that no other shape walks a value that is too large. */
const sizedShape = z.unknown().refine(isWithinSize, TOO_LARGE);

export const jsonShape = sizedShape.pipe(anyJsonShape);

/** For a table inside a parameter. The size limit is on the parameter, and a stored parameter must always parse. */
export const innerTableShape = z.preprocess(emptyListAsObject, z.record(z.string(), anyJsonShape));

export const tableShape = sizedShape.pipe(innerTableShape);

/** A migration's ledger grows with the definitions that it lists, so it is limited only by the size of an import. */
export const globalParameterShape = z
  .object({ name: z.string(), value: anyJsonShape })
  .refine(({ name, value }) => name === MIGRATION_LEDGER || isWithinSize(value), {
    path: ['value'],
    error: TOO_LARGE,
  });

const MOST_TAGS = 100;
const LONGEST_NAME_BYTES = 255;
/** A password of this length still fits a login on every port. */
const LONGEST_TEXT_BYTES = 4096;

export const textShape = (mostBytes: number): z.ZodString =>
  z.string().refine((text) => Buffer.byteLength(text) <= mostBytes, `expected at most ${mostBytes} bytes`);

/** rabbitmqadmin sends booleans as text. */
export const flagShape = z.preprocess(
  (value) => (value === 'true' || value === 'false' ? value === 'true' : value),
  z.boolean(),
);

/** A list, or text with commas. */
const tagsShape = z.preprocess(
  (value) => (typeof value === 'string' ? value.split(',', MOST_TAGS + 1) : value),
  z
    .array(textShape(LONGEST_NAME_BYTES).trim())
    .max(MOST_TAGS, `expected at most ${MOST_TAGS} tags`)
    .transform((tags) => tags.filter((tag) => tag !== '')),
);

export const userLimitsShape = z.strictObject({
  'max-connections': z.int().optional(),
  'max-channels': z.int().optional(),
});

export const vhostLimitsShape = z.strictObject({
  'max-connections': z.int().optional(),
  'max-queues': z.int().optional(),
});

export const userShape = z.object({
  password: textShape(LONGEST_TEXT_BYTES).optional(),
  // The `base64` command ends its output with a line break, and wraps the hash of SHA-512.
  password_hash: z
    .preprocess(
      (value) => (typeof value === 'string' ? value.replaceAll(/\s/g, '') : value),
      z.base64().max(LONGEST_TEXT_BYTES),
    )
    .nullish(),
  hashing_algorithm: z.enum(PASSWORD_ALGORITHMS).nullish(),
  tags: tagsShape.optional(),
  limits: z.preprocess(emptyListAsObject, userLimitsShape).optional(),
});

/** The password in a user's entry: plain text, a hash, or `undefined` to keep the current password. */
export function givenPasswordOf(user: z.infer<typeof userShape>): string | PasswordHash | undefined {
  const { password, password_hash: hash, hashing_algorithm: algorithm } = user;
  if (password && hash) throw preconditionFailed('both_password_and_password_hash_are_provided');
  if (hash) return readHash(hash, algorithm ?? undefined);
  return password || (password === '' || hash === '' ? NO_PASSWORD : undefined);
}

/** RabbitMQ may write a type as the name of its Erlang module, and the lack of a type as the word 'undefined'. */
export const queueTypeShape = z
  .preprocess(
    (value) =>
      typeof value === 'string'
        ? value.replace(/^rabbit_(\w+)_queue$|^undefined$/, '$1') || undefined
        : (value ?? undefined),
    z.enum(QUEUE_TYPES).optional(),
  )
  .optional();

export const vhostShape = z.object({
  description: nullAsAbsent(textShape(LONGEST_TEXT_BYTES)),
  tags: nullAsAbsent(tagsShape),
  default_queue_type: queueTypeShape,
  protected_from_deletion: nullAsAbsent(flagShape),
});

export const topicPermissionShape = z.object({
  exchange: textShape(LONGEST_NAME_BYTES),
  write: z.string(),
  read: z.string(),
});

export const permissionShape = z.object({ configure: z.string(), write: z.string(), read: z.string() });

export const policyShape = z.object({
  pattern: z.string(),
  definition: tableShape,
  priority: z.int().default(0),
  'apply-to': z.enum(Object.keys(SCOPES) as Policy['applyTo'][]).default('all'),
  queue: z.string().optional(),
});

type PolicyBody = z.infer<typeof policyShape>;

export function policyFrom(name: string, body: PolicyBody): Policy {
  const { pattern, 'apply-to': applyTo, priority, definition, queue } = body;
  return { name, pattern, applyTo, priority, definition, ...(queue !== undefined && { queue }) };
}

export function policyBodyOf({ pattern, applyTo, definition, priority, queue }: Policy): PolicyBody {
  return { pattern, 'apply-to': applyTo, definition, priority, queue };
}

/** A place in a document as people write it, such as `queues[3].arguments.x-expires`. */
export function formatPath(path: readonly PropertyKey[]): string {
  const steps = path.map((step) => (typeof step === 'number' ? `[${step}]` : `.${String(step)}`));
  return steps.join('').replace(/^\./, '');
}
