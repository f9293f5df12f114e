import { once } from 'node:events';
import type { IncomingMessage } from 'node:http';
import { get } from 'node:https';
import { describeError } from '../../../support/errors.ts';

const TIMEOUT_MS = 10_000;
const LARGEST_ANSWER = 1 << 20;

/** Takes HTTPS only, and follows no redirect. `fetch` is of no use here, since it cannot be given an authority. */
export async function fetchJson(url: string, ca: string | undefined, signal: AbortSignal): Promise<unknown> {
  let timer: NodeJS.Timeout | undefined;
  try {
    const request = get(url, { ca, signal, agent: false, headers: { accept: 'application/json' } });
    timer = setTimeout(() => request.destroy(new Error(`no answer in ${TIMEOUT_MS / 1000} s`)), TIMEOUT_MS);
    // Once the answer has begun, a failure of the request ends the answer too, and is reported from there.
    const [response] = (await once(
      request.on('error', () => {}),
      'response',
    )) as [IncomingMessage];
    if (response.statusCode !== 200) {
      response.destroy();
      throw new Error(`the answer has status ${response.statusCode}`);
    }
    const chunks: Buffer[] = [];
    let size = 0;
    for await (const chunk of response as AsyncIterable<Buffer>) {
      if ((size += chunk.length) > LARGEST_ANSWER)
        throw new Error(`the answer has over ${LARGEST_ANSWER} bytes`);
      chunks.push(chunk);
    }
    return JSON.parse(new TextDecoder().decode(Buffer.concat(chunks)));
  } catch (error) {
    throw new Error(`cannot fetch ${url}: ${describeError(error)}`, { cause: error });
  } finally {
    clearTimeout(timer);
  }
}
