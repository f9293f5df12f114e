import { z } from '@hono/zod-openapi';
import type { Context } from 'hono';
import { HTTPException } from 'hono/http-exception';
import type { ContentfulStatusCode } from 'hono/utils/http-status';
import {
  describeError,
  EjectedError,
  MalformedError,
  ProtectedError,
  type Refusal,
  RefusedError,
} from '../support/errors.ts';
import type { Logger } from '../support/logger.ts';

/** The body of a refusal. RabbitMQ's clients read `error` and `reason`, and the rest spares ours from parsing `reason`. */
export const FailureBody = z
  .object({
    error: z.string(),
    reason: z.string(),
    required_tag: z.string().optional().describe('The tag that the user lacks'),
    missing: z
      .enum(['vhost', 'user'])
      .optional()
      .describe('What does not exist, where the status is not 404'),
  })
  .meta({ id: 'Failure' });
export type FailureJson = z.infer<typeof FailureBody>;

export class HttpError extends Error {
  readonly status: ContentfulStatusCode;
  readonly body: FailureJson;

  constructor(status: ContentfulStatusCode, error: string, reason: string, details?: Partial<FailureJson>) {
    super(reason);
    this.status = status;
    this.body = { error, reason, ...details };
  }
}

/** A browser answers a basic challenge with a dialog of its own, which a page that has a login form does not want. */
export function challengeFor(c: Context): string {
  return `${c.req.header('x-requested-with') === undefined ? 'Basic' : 'Bearer'} realm="RabbitMQ Management"`;
}

const ANSWERS: Partial<Record<Refusal, [ContentfulStatusCode, string]>> = {
  'access-refused': [401, 'not_authorised'],
  'no-entry': [401, 'not_authorised'],
  'not-found': [404, 'not_found'],
  unavailable: [503, 'unavailable'],
};

export function notFound(): HttpError {
  return new HttpError(404, 'Object Not Found', 'Not Found');
}

export function notAuthorised(reason: string, details?: Partial<FailureJson>): HttpError {
  return new HttpError(401, 'not_authorised', reason, details);
}

export function badRequest(reason: string, details?: Partial<FailureJson>): HttpError {
  return new HttpError(400, 'bad_request', reason, details);
}

/** Returns the value, or answers 404 if it is undefined. */
export function found<Value>(value: Value | undefined): Value {
  if (value === undefined) throw notFound();
  return value;
}

export function answerError(cause: unknown, c: Context, logger: Logger): Response {
  const { status, ...body } = httpFailureOf(cause, logger);
  if (body.error === 'not_authorized') c.header('WWW-Authenticate', challengeFor(c));
  return c.json(body, status);
}

/** The status and the body for an error. An error that is the broker's own fault is also logged. */
export function httpFailureOf(
  cause: unknown,
  logger: Logger,
): FailureJson & { status: ContentfulStatusCode } {
  const { status, body, message } = toHttpError(cause);
  if (status === 500)
    logger.error({ cause: cause instanceof Error ? cause.stack : message }, 'an HTTP request failed');
  return { status, ...body };
}

function toHttpError(cause: unknown): HttpError {
  if (cause instanceof HttpError) return cause;
  if (cause instanceof ProtectedError) return new HttpError(412, 'precondition_failed', cause.message);
  if (cause instanceof RefusedError)
    return new HttpError(...(ANSWERS[cause.refusal] ?? [400, 'bad_request']), cause.message);
  // Hono's validator throws this for a body that it cannot parse.
  if (cause instanceof HTTPException && cause.status < 500)
    return new HttpError(cause.status, 'bad_request', cause.status === 400 ? 'not_json' : cause.message);
  if (cause instanceof EjectedError) return new HttpError(503, 'unavailable', cause.message);
  if (cause instanceof MalformedError) return badRequest(cause.message);
  return new HttpError(500, 'internal_error', describeError(cause));
}
