import { ReadableStream } from 'node:stream/web';
import type { Context } from 'hono';

/** Answers with text that is made piece by piece, no faster than the client takes it. */
export function streamText(c: Context, contentType: string, pieces: AsyncIterable<string>): Response {
  async function* encode(): AsyncGenerator<Buffer> {
    for await (const piece of pieces) if (piece !== '') yield Buffer.from(piece);
  }
  return c.body(ReadableStream.from(encode()), 200, { 'content-type': contentType });
}
