// Requests that may take long. A client that accepts lines of JSON gets progress reports, so it need never time out.
import { PassThrough } from 'node:stream';
import type { RouteConfig, z } from '@hono/zod-openapi';
import type { Context } from 'hono';
import type { Broker } from '../../broker/broker.ts';
import type { JobProgress } from '../../broker/held/requests.ts';
import { Deferred } from '../../support/async/deferred.ts';
import type { Env } from '../context.ts';
import { httpFailureOf } from '../errors.ts';
import { JOB_LINES, streamText } from '../stream-text.ts';
import { json } from './api.ts';

const REPORT_EVERY_MS = 250;

/** A line of an answer in `application/x-ndjson`. It has `done` and `total`, or else one of the other fields. */
export interface JobLineJson<Result> {
  readonly done?: number;
  readonly total?: number;
  readonly preview?: Result;
  readonly result?: Result;
  readonly failure?: ReturnType<typeof httpFailureOf>;
}

/** Lets the broker's read-only lists stand for a schema's arrays. */
type DeepReadonly<Value> = Value extends object
  ? { readonly [Key in keyof Value]: DeepReadonly<Value[Key]> }
  : Value;

interface Job<Result> {
  readonly progress: JobProgress;
  /** Sends a line at once, if the client accepts lines. */
  readonly tell: (line: JobLineJson<Result>) => void;
}

export function jobResponses(description: string, schema: z.ZodType): RouteConfig['responses'] {
  const lines = {
    schema: {
      type: 'string' as const,
      description:
        'If the request accepts it: lines of {done, total}, where a total of 0 is unknown, and at last {result} or {failure: {status, error, reason}}',
    },
  };
  const { content } = json(description, schema);
  return { 200: { description, content: { ...content, [JOB_LINES]: lines } } };
}

/** The work goes on if the client leaves. A failure before the first line is answered with its own HTTP status. */
export async function answerJob<Result extends object>(
  c: Context<Env>,
  { clock, logger }: Broker,
  work: (job: Job<DeepReadonly<Result>>) => Promise<DeepReadonly<Result>>,
): Promise<never> {
  const { audit } = c.var;
  if (!c.req.header('accept')?.includes(JOB_LINES)) {
    const result = await work({ progress: () => {}, tell: () => {} });
    audit.noteResult(result);
    return c.json(result) as never;
  }
  const lines = new PassThrough({ encoding: 'utf8' });
  const state = { done: 0, total: 0 };
  const progress: JobProgress = (done, total) => {
    state.done = done;
    state.total = total;
  };
  const begun = new Deferred();
  const tell = (line: JobLineJson<DeepReadonly<Result>>): void => {
    if (!lines.destroyed) lines.write(`${JSON.stringify(line)}\n`);
    begun.resolve();
  };
  const report = (): void => {
    if (!lines.writableNeedDrain) tell(state);
    cancelReport = clock.after(REPORT_EVERY_MS, report);
  };
  let cancelReport = clock.after(REPORT_EVERY_MS, report);
  const working = (async () => work({ progress, tell }))().finally(() => cancelReport());
  await Promise.race([begun.promise, working]);
  void working
    .then(async (result) => {
      audit.noteResult(result);
      await audit.end(200);
      tell({ result });
    })
    .catch((cause: unknown) => {
      const failure = httpFailureOf(cause, logger);
      tell({ failure });
      return audit.end(failure.status, cause);
    })
    .then(() => lines.end());
  return streamText(c, JOB_LINES, lines) as never;
}
