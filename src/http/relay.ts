// Relays a request to another node, and streams the answer back no faster than the client reads it.
import { Readable } from 'node:stream';
import type { Context } from 'hono';
import type { Login, LoginMethod, UserReference } from '../broker/access/principal.ts';
import type { Call, NodeRequests } from '../broker/cluster/node-requests.ts';
import { Deferred } from '../support/async/deferred.ts';
import { NO_BYTES } from '../support/bytes/bytes.ts';
import type { Env, Serve } from './context.ts';
import { bodyFrom } from './stream-text.ts';

const KIND = 'http';
/** The user has logged in already, so no credentials travel. */
const HEADERS = ['accept', 'content-type'];
/** The header in which a relayed request has its client's address. A node of feature level 1 sends none. */
export const CLIENT_ADDRESS = 'x-keyway-client';
/** Tells the relaying node that the journal has moved, and that it must look up the owner again. */
export const MISDIRECTED = 421;

interface Forwarded {
  /** A node of feature level 1 knows stored users only, and refuses any other. */
  readonly user: UserReference;
  /** A node of feature level 1 sends none. */
  readonly loginMethod?: LoginMethod;
  readonly method: string;
  readonly url: string;
  readonly headers: [string, string][];
}

/** The first part of an answer. Each later part is a chunk of the body, which the relaying node acknowledges. */
interface Head {
  readonly status: number;
  readonly headers: [string, string][];
  readonly hasBody: boolean;
}

/** `node` may be this node. Rejects with `MovedError` if that node is lost before its answer begins. */
export async function relay(c: Context<Env>, node: string): Promise<Response> {
  const { broker, serve, outgoing } = c.env;
  const { method, url, signal } = c.req.raw;
  const headers = [...c.req.raw.headers].filter(([name]) => HEADERS.includes(name));
  headers.push([CLIENT_ADDRESS, c.var.audit.actor.address]);
  const { user, method: loginMethod } = c.var.principal;
  const forwarded = { user, loginMethod, method, url, headers };
  const body = c.req.raw.body === null ? NO_BYTES : Buffer.from(await c.req.arrayBuffer());
  if (node === broker.cluster.node) return serve(requestOf(forwarded, body, signal), loginOf(forwarded));

  const call = broker.cluster.requests!.call<Head | undefined>(node, KIND, forwarded, body);
  const head = new Deferred<Head>();
  const chunks = new Readable({ read: () => call.send(undefined) });
  let hasBegun = false;
  call.onPart = (part, chunk) => {
    hasBegun = true;
    if (part === undefined) chunks.push(chunk);
    else head.resolve(part);
  };
  call.ended
    .then(
      // A call that ends with no head was hung up because the client left.
      () => head.resolve({ status: 204, headers: [], hasBody: false }),
      // The broken connection tells the client that its answer is not whole.
      (error: unknown) => (hasBegun ? outgoing.destroy() : head.reject(error)),
    )
    .then(() => chunks.push(null), head.reject);
  if (outgoing.destroyed) call.hangUp();
  else outgoing.once('close', () => call.hangUp());
  const { hasBody, ...init } = await head.promise;
  return new Response(hasBody ? bodyFrom(chunks) : null, init);
}

export function answerRelayed(requests: NodeRequests | undefined, serve: Serve): void {
  requests?.answer(KIND, async (forwarded: Forwarded, call: Call, bytes) => {
    const gone = new AbortController();
    let taken = new Deferred();
    call.onPart = () => taken.resolve();
    void Promise.allSettled([call.ended]).then(() => {
      gone.abort();
      taken.resolve();
    });
    const { status, headers, body } = await serve(
      requestOf(forwarded, bytes, gone.signal),
      loginOf(forwarded),
    );
    call.send({ status, headers: [...headers], hasBody: body !== null } satisfies Head);
    for await (const chunk of (body ?? []) as AsyncIterable<Uint8Array>) {
      await taken.promise;
      if (gone.signal.aborted) break;
      taken = new Deferred();
      call.send(undefined, Buffer.from(chunk.buffer, chunk.byteOffset, chunk.length));
    }
  });
}

function loginOf({ user, loginMethod = 'password' }: Forwarded): Login {
  return { user, method: loginMethod };
}

function requestOf({ url, method, headers }: Forwarded, body: Buffer, signal: AbortSignal): Request {
  return new Request(url, { method, headers, signal, body: body.length > 0 ? new Uint8Array(body) : null });
}
