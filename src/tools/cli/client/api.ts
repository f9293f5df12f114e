import * as http from 'node:http';
import * as https from 'node:https';
import { text } from 'node:stream/consumers';
import type { FailureJson, ImportFailureJson } from '../../../http/answers.ts';
import { describeError, hasErrorCode, UsageError } from '../../../support/errors.ts';
import type { ApiEndpoint } from './endpoint.ts';

const JSON_LINES = 'application/x-ndjson';
const UNTRUSTED_CERTIFICATE = [
  'DEPTH_ZERO_SELF_SIGNED_CERT',
  'SELF_SIGNED_CERT_IN_CHAIN',
  'UNABLE_TO_GET_ISSUER_CERT',
  'UNABLE_TO_GET_ISSUER_CERT_LOCALLY',
  'UNABLE_TO_VERIFY_LEAF_SIGNATURE',
];

export type Item = Record<string, unknown>;

/** The broker answered, with a refusal. */
export class ApiError extends Error {
  readonly status: number;
  readonly route: string;
  readonly body: Partial<FailureJson & ImportFailureJson>;

  constructor(status: number, route: string, body: ApiError['body']) {
    super(typeof body.reason === 'string' ? body.reason : `the server answered with HTTP status ${status}`);
    this.status = status;
    this.route = route;
    this.body = body;
  }

  /** RabbitMQ's API spells a wrong password with a z, and a missing right with an s. */
  get isLoginRefused(): boolean {
    return this.status === 401 && this.body.error !== 'not_authorised';
  }
}

export const isNotFound = (error: unknown): boolean => error instanceof ApiError && error.status === 404;

/** The broker did not answer. */
export class ConnectionError extends Error {}

/** A route under /api, with each name encoded: route`/queues/${vhost}/${name}`. */
export function route(parts: TemplateStringsArray, ...names: (string | number | boolean)[]): string {
  const encoded = names.map((name) => {
    // A URL drops an empty name, `.` and `..`, and the request would then reach another object.
    if (/^\.{0,2}$/.test(String(name))) throw new UsageError(`'${name}' cannot be used as a name`);
    return encodeURIComponent(name);
  });
  return String.raw(parts, ...encoded);
}

interface RequestOptions {
  /** Sent as JSON. A Buffer is JSON already. */
  readonly body?: unknown;
  readonly headers?: http.OutgoingHttpHeaders;
  readonly signal?: AbortSignal;
}

export class ApiClient {
  readonly endpoint: ApiEndpoint;

  constructor(endpoint: ApiEndpoint) {
    this.endpoint = endpoint;
  }

  get<Answer = Item>(route: string): Promise<Answer> {
    return this.call('GET', route);
  }

  put<Answer = Item>(route: string, body: unknown): Promise<Answer> {
    return this.call('PUT', route, { body });
  }

  post<Answer = Item>(route: string, body: unknown): Promise<Answer> {
    return this.call('POST', route, { body });
  }

  delete<Answer = Item>(route: string): Promise<Answer> {
    return this.call('DELETE', route);
  }

  /** Like `get`, but gives `undefined` for a 404. */
  find<Answer = Item>(route: string): Promise<Answer | undefined> {
    return this.get<Answer>(route).catch((error: unknown) => {
      if (isNotFound(error)) return undefined;
      throw error;
    });
  }

  async call<Answer = Item>(method: string, route: string, options?: RequestOptions): Promise<Answer> {
    const answer = await this.#read(await this.open(method, route, options));
    if (answer !== undefined) return answer as Answer;
    throw this.#notJson();
  }

  /** Resolves with a successful response, whose body is yet to be read. */
  async open(method: string, route: string, options: RequestOptions = {}): Promise<http.IncomingMessage> {
    const response = await this.#send(method, route, options).catch((error: unknown) => this.#fail(error));
    const status = response.statusCode!;
    if (status < 300) return response;
    throw new ApiError(status, route, (await this.#read(response)) ?? {});
  }

  /** Yields the lines of JSON of a successful response. The caller must stop at the last line: an early end throws. */
  async *lines<Line>(method: string, route: string, body?: unknown): AsyncGenerator<Line, never> {
    const response = await this.open(method, route, { body, headers: { accept: JSON_LINES } });
    if (response.headers['content-type'] !== JSON_LINES) {
      response.destroy();
      throw this.#notJson();
    }
    let rest = '';
    try {
      for await (const chunk of response.setEncoding('utf8')) {
        const lines = (rest + chunk).split('\n');
        rest = lines.pop()!;
        for (const line of lines) yield JSON.parse(line);
      }
    } catch (error) {
      this.#fail(error);
    }
    this.#fail(new Error('its answer ended too soon'));
  }

  #notJson(): Error {
    return new Error(`${this.endpoint.base} did not answer in JSON; check that it is the broker's HTTP port`);
  }

  #send(method: string, route: string, options: RequestOptions): Promise<http.IncomingMessage> {
    const { base, socketPath, certificate, authorization, timeoutSeconds } = this.endpoint;
    const { body, signal } = options;
    const headers = {
      ...(authorization && { authorization }),
      'content-type': 'application/json',
      ...options.headers,
    };
    return new Promise((resolve, reject) => {
      const request = (base.startsWith('https:') ? https : http)
        .request(`${base}/api${route}`, {
          ...certificate,
          socketPath,
          method,
          headers,
          signal,
          timeout: timeoutSeconds * 1000,
        })
        .on('error', reject);
      let waiter: { destroy(error: Error): void } = request;
      request
        .on('response', (response) => resolve((waiter = response)))
        .on('timeout', () => waiter.destroy(new Error(`silent for ${timeoutSeconds} s (see --timeout)`)))
        .end(Buffer.isBuffer(body) ? body : JSON.stringify(body));
    });
  }

  /** Gives `undefined` for a body that is not JSON. */
  async #read(response: http.IncomingMessage): Promise<Item | undefined> {
    const body = await text(response).catch((error: unknown) => this.#fail(error));
    try {
      return body === '' ? {} : JSON.parse(body);
    } catch {
      return undefined;
    }
  }

  #fail(cause: unknown): never {
    throw new ConnectionError(
      `cannot reach the broker at ${this.endpoint.socketPath ?? this.endpoint.base}: ${advise(cause, this.endpoint)}`,
      {
        cause,
      },
    );
  }
}

function advise(error: unknown, { certificate }: ApiEndpoint): string {
  const reason = describeError(error);
  if (hasErrorCode(error, 'ECONNREFUSED', 'ENOENT'))
    return "nothing is listening there. Start one with 'keyway serve', or name another with --url or KEYWAY_URL";
  if (hasErrorCode(error, 'ERR_SSL_TLSV13_ALERT_CERTIFICATE_REQUIRED'))
    return 'it requires a client certificate. Name one with --client-cert and --client-key';
  if (hasErrorCode(error, 'EPROTO')) return 'it does not speak TLS. Use http:// in the URL';
  if (hasErrorCode(error, ...UNTRUSTED_CERTIFICATE))
    return `${reason}. To trust a private CA, name its PEM file in NODE_EXTRA_CA_CERTS`;
  if (certificate !== undefined && hasErrorCode(error, 'ECONNRESET', 'EPIPE'))
    return `${reason}. Check that it is still running, and that its tls-client-ca vouches for your certificate`;
  if (hasErrorCode(error, 'ECONNRESET', 'EPIPE', 'HPE_INVALID_CONSTANT'))
    return `${reason}. Check that it is still running, that this is its HTTP port, and whether it needs https://`;
  return reason;
}
