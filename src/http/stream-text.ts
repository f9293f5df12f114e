import { ReadableStream as NodeStream } from 'node:stream/web';
import type { Context } from 'hono';
import type { Pacer } from '../support/async/pacer.ts';

const CHUNK_CHARACTERS = 1 << 18;

/** Answers with text that is made piece by piece, no faster than the client takes it. */
export function streamText(c: Context, contentType: string, pieces: AsyncIterable<string>): Response {
  async function* encode(): AsyncGenerator<Buffer> {
    for await (const piece of pieces) if (piece !== '') yield Buffer.from(piece);
  }
  return c.body(bodyFrom(encode()), 200, { 'content-type': contentType });
}

/** The cast is for the console's type check, which reads this file with a browser's `ReadableStream`. */
export function bodyFrom(chunks: AsyncIterable<Uint8Array>): ReadableStream {
  return NodeStream.from(chunks) as ReadableStream;
}

/** Joins small pieces into chunks, and lets other work run between the chunks. Each piece costs `steps`. */
export async function* inChunks(
  pieces: Iterable<string>,
  pacer: Pacer,
  steps: number,
): AsyncGenerator<string> {
  let chunk = '';
  for (const piece of pieces) {
    chunk += piece;
    if (!pacer.step(steps) && chunk.length < CHUNK_CHARACTERS) continue;
    yield chunk;
    chunk = '';
    await pacer.pause();
  }
  yield chunk;
}

/** The cost of building and writing one item, in a pacer's steps. */
export const ITEM_STEPS = 200;

/**
 * Answers with a JSON array, or with an object that has it as `items`. Each item is made only when the socket can take
 * it, and other work goes on between chunks.
 */
export function streamJson<Item>(
  c: Context,
  items: Iterable<Item>,
  view: (item: Item) => unknown,
  pacer: Pacer,
  envelope?: object,
): Response {
  function* render(): Generator<string> {
    yield envelope === undefined ? '[' : `${JSON.stringify(envelope).slice(0, -1)},"items":[`;
    let count = 0;
    for (const item of items) yield (count++ === 0 ? '' : ',') + JSON.stringify(view(item));
    yield envelope === undefined ? ']' : ']}';
  }
  return streamText(c, 'application/json', inChunks(render(), pacer, ITEM_STEPS));
}

/** The content type of a job's answer, which goes on in lines until the job has ended. */
export const JOB_LINES = 'application/x-ndjson';

export const isJobAnswer = ({ headers }: Response): boolean =>
  headers.get('content-type')?.startsWith(JOB_LINES) === true;
