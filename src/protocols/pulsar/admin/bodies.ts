// The bodies of Pulsar's admin requests and answers.
import type { Context } from 'hono';
import { z } from 'zod';
import { preconditionFailed } from '../../../support/errors.ts';

/** A topic's or a subscription's `properties` change nothing here, so the keys that Pulsar would act on are refused. */
export const LABELS = z
  .record(z.string(), z.string())
  .superRefine((labels, context) => {
    const key = Object.keys(labels).find((each) => each.startsWith('PULSAR.'));
    if (key !== undefined) context.addIssue(`Keyway does not support the property '${key}'`);
  })
  .nullish();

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
  return checked(shape, json, 'the body');
}

/** `subject` names the value in a refusal. */
export function checked<Shape extends z.ZodType>(
  shape: Shape,
  json: unknown,
  subject: string,
): z.output<Shape> {
  const { success, data, error } = shape.safeParse(json);
  if (success) return data;
  const [{ path, message }] = error.issues;
  throw preconditionFailed(`${[subject, path.join('.')].filter(Boolean).join(', at ')}: ${message}`);
}
