import type { Context } from 'hono';
import type { ZodError, ZodType } from 'zod';
import { formatPath } from '../broker/definitions/shapes.ts';
import { badRequest, type HttpError } from './errors.ts';
import { parseExactJson } from './exact-json.ts';

/** The prefix of RabbitMQ's refusal of a policy, a parameter or a limit. */
export const VALIDATION_FAILED = 'Validation failed: ';

/** Parses the body as JSON, whatever its content type. A missing body counts as an empty object. */
export async function readBody<Body>(c: Context, shape: ZodType<Body>, prefix = ''): Promise<Body> {
  return check(shape, parse(await c.req.text(), JSON.parse), prefix);
}

/** Like `readBody`, for a body with headers or a binding's arguments, whose 64-bit integers must not be rounded. */
export async function readExactBody<Body>(c: Context, shape: ZodType<Body>): Promise<Body> {
  return check(shape, parse(await c.req.text(), parseExactJson));
}

function check<Body>(shape: ZodType<Body>, value: unknown, prefix?: string): Body {
  const result = shape.safeParse(value);
  if (!result.success) throw invalid(result.error, prefix);
  return result.data;
}

export function invalid({ issues }: ZodError, prefix = ''): HttpError {
  const faults = issues
    .slice(0, 10)
    .map(({ path, message }) => (path.length > 0 ? `${formatPath(path)}: ${message}` : message));
  return badRequest(prefix + faults.join('; '));
}

function parse(text: string, parseJson: (text: string) => unknown): unknown {
  try {
    return text === '' ? {} : parseJson(text);
  } catch {
    throw badRequest('not_json');
  }
}
