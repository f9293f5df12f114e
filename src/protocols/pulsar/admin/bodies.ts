// The bodies of Pulsar's admin requests and answers.
import type { Context } from 'hono';
import { z } from 'zod';
import type { TopicSettings } from '../../../broker/topics/topics.ts';
import { preconditionFailed } from '../../../support/errors.ts';

const limit = z.int().min(-1);

/** A topic's or a subscription's `properties` change nothing here, so the keys that Pulsar would act on are refused. */
export const LABELS = z
  .record(z.string(), z.string())
  .superRefine((labels, context) => {
    const key = Object.keys(labels).find((each) => each.startsWith('PULSAR.'));
    if (key !== undefined) context.addIssue(`Keyway does not support the property '${key}'`);
  })
  .nullish();

export const RETENTION = z
  .strictObject({ retentionTimeInMinutes: limit, retentionSizeInMB: limit })
  .transform((body) => ({ minutes: body.retentionTimeInMinutes, megabytes: body.retentionSizeInMB }));

export function describeRetention({ retention }: TopicSettings): z.input<typeof RETENTION> | null {
  return retention
    ? { retentionTimeInMinutes: retention.minutes, retentionSizeInMB: retention.megabytes }
    : null;
}

/** Admin clients expect an empty answer for a setting that has no value. */
export function answerSetting(c: Context, value: object | boolean | number | null): Response {
  return value === null ? c.body(null, 204) : c.json(value);
}

export function done(c: Context): Response {
  return c.body(null, 204);
}

/** An empty body is read as `undefined`. */
export async function jsonBodyOf<Shape extends z.ZodType>(
  c: Context,
  shape: Shape,
): Promise<z.output<Shape>> {
  const text = await c.req.text();
  let json: unknown;
  try {
    json = text === '' ? undefined : JSON.parse(text);
  } catch {
    throw preconditionFailed('the body is not JSON');
  }
  const { success, data, error } = shape.safeParse(json);
  if (success) return data;
  const [{ path, message }] = error.issues;
  throw preconditionFailed(`${path.join('.') || 'the body'}: ${message}`);
}
