// Requests to the public API, with the rights of whoever has logged in.
import type { AlarmJson, FailureJson, TokenJson } from '../../http/answers.ts';
import { keptStore, Store } from '../store.ts';
import { explain } from './explain.ts';
import { keepGrant, redeemCode, renewIfDue } from './oauth.ts';

const READ_TIMEOUT_MS = 30_000;
/** Stands in for the HTTP status when no answer came. */
export const NO_ANSWER = 0;

/** The password is sent once, for a token that expires, and only the token is kept. */
export const token = keptStore('keyway.token');
token.listen((value) => value === '' && keepGrant(undefined));
export const hasExpired = new Store(false);
/** When the broker stopped answering, or 0. */
export const silentSince = new Store(0);

type Failure = Partial<FailureJson & AlarmJson>;

export class RequestError extends Error {
  readonly status: number;
  readonly body: Failure;

  constructor(status: number, reason: string, body: Failure = {}) {
    super(reason);
    this.body = body;
    this.status = status;
  }
}

/** Encodes each value as one segment. An `undefined` value is left out, with the slash before it. */
export function path(parts: TemplateStringsArray, ...values: (string | undefined)[]): string {
  // The broker ignores a trailing slash, so a request with an empty name would act on the parent resource.
  if (values.includes('')) throw new Error('An empty name cannot be put in a path.');
  return values.reduce<string>(
    (built, value, index) =>
      (value === undefined ? built.slice(0, -1) : `${built}${encodeURIComponent(value)}`) + parts[index + 1],
    parts[0],
  );
}

export async function get<Answer>(target: string, signal?: AbortSignal): Promise<Answer> {
  const signals = [AbortSignal.timeout(READ_TIMEOUT_MS), ...(signal ? [signal] : [])];
  return JSON.parse(await request(target, { signal: AbortSignal.any(signals) })) as Answer;
}

/** Bytes are sent as they are, for the broker to judge their encoding. */
export async function send<Answer>(method: string, target: string, body?: object): Promise<Answer> {
  const text = await request(target, {
    method,
    body: body instanceof ArrayBuffer ? body : JSON.stringify(body),
  });
  return (text === '' ? undefined : JSON.parse(text)) as Answer;
}

/** A `PUT` would replace what has the name, or take it for the new one. `what` is as in `a queue`. */
export async function create(what: string, target: string, body: object): Promise<void> {
  const isTaken = await get(target).then(
    () => true,
    (error: unknown) =>
      error instanceof RequestError && error.status === 404 ? false : Promise.reject(error),
  );
  if (isTaken) throw new Error(`There is ${what} of this name already.`);
  await send('PUT', target, body);
}

/** Deletes `target`, and then gives `outcome` for an `Action` to show. */
export async function sendDelete(target: string, outcome: string): Promise<string> {
  await send('DELETE', target);
  return outcome;
}

export async function logIn(user: string, password: string): Promise<void> {
  const basic = `Basic ${btoa(String.fromCharCode(...new TextEncoder().encode(`${user}:${password}`)))}`;
  const answer = JSON.parse(await request('keyway/login', { method: 'POST' }, basic)) as TokenJson;
  hasExpired.set(false);
  token.set(answer.token);
}

/** Ends a login at the identity provider. A token that cannot use the console is not kept. */
export async function finishSingleSignOn(): Promise<void> {
  const grant = await redeemCode();
  await request('whoami', {}, `Bearer ${grant.accessToken}`);
  hasExpired.set(false);
  keepGrant(grant);
  token.set(grant.accessToken);
}

export async function request(target: string, init: RequestInit = {}, login?: string): Promise<string> {
  // A browser resolves `.` and `..` even when they are encoded, and the request would reach another resource.
  if (/\/\.\.?(\/|$)/.test(target.split('?')[0]))
    throw new RequestError(400, "A browser cannot put the name '.' or '..' in a path. Use an AMQP client.");
  const renewed = await renewIfDue();
  if (renewed !== undefined) token.set(renewed.accessToken);
  const used = token.value;
  const headers = {
    Authorization: login ?? `Bearer ${used}`,
    'Content-Type': 'application/json',
    // This header keeps the browser from showing its own password dialog on a 401.
    'X-Requested-With': 'keyway-console',
  };
  let [status, text] = [NO_ANSWER, ''];
  try {
    const response = await fetch(`api/${target}`, { ...init, headers, cache: 'no-store' });
    [status, text] = [response.status, await response.text()];
  } catch (error) {
    if (error instanceof DOMException && error.name === 'AbortError') throw error;
  }
  const isOk = status >= 200 && status < 300;
  const failure = isOk ? undefined : failureIn(text);
  // A 5xx without JSON comes from a proxy that could not reach the broker.
  if (status === NO_ANSWER || (status > 500 && failure === undefined)) {
    silentSince.set(silentSince.value || Date.now());
    const caution = init.method === undefined || login ? '' : ' The change may or may not have been made.';
    throw new RequestError(NO_ANSWER, `The broker does not answer.${caution}`);
  }
  silentSince.set(0);
  if (isOk) return text;
  // RabbitMQ's API spells a failed login with a z, and a refused right with an s.
  if (failure?.error === 'not_authorized' && login === undefined && token.value === used) {
    hasExpired.set(true);
    token.set('');
  }
  throw new RequestError(status, explain(status, failure), failure);
}

function failureIn(text: string): Failure | undefined {
  try {
    return JSON.parse(text) as object;
  } catch {
    return undefined;
  }
}

export const isRefusal = (error: unknown): boolean => error instanceof RequestError && error.status === 401;
export const reasonOf = (error: unknown): string => (error instanceof Error ? error.message : String(error));
