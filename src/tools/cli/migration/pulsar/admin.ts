import { PulsarConnection } from '../../../../protocols/pulsar/client/connection.ts';
import { describeError } from '../../../../support/errors.ts';
import { ApiError, isNotFound } from '../../client/api.ts';
import type { ApiEndpoint } from '../../client/endpoint.ts';

const MOST_REDIRECTS = 10;
const STRING_OR_NUMBER = /"(?:[^"\\]|\\.)*"|-?\d[-+.\deE]*/g;

/** The path of `persistent://TENANT/NAMESPACE/TOPIC` in the admin API. */
export function pathOf(topic: string): string {
  const [, domain, namespace, local] = /^(.+?):\/\/([^/]+\/[^/]+)\/(.+)$/s.exec(topic)!;
  return `/${domain}/${namespace}/${encodeURIComponent(local)}`;
}

/** Pulsar's admin API, which both the origin and Keyway serve. */
export class PulsarAdmin {
  readonly base: string;
  readonly #endpoint: ApiEndpoint;
  readonly #serviceUrl: URL | undefined;

  constructor(endpoint: ApiEndpoint, serviceUrl?: URL) {
    this.base = endpoint.base;
    this.#endpoint = endpoint;
    this.#serviceUrl = serviceUrl;
  }

  /** `path` is under /admin/v2. An empty answer, which is that of a policy that is not set, gives `undefined`. */
  call<Answer = unknown>(method: string, path: string, body?: unknown): Promise<Answer> {
    return this.#fetch(method, `/admin/v2${path}`, body);
  }

  get<Answer = unknown>(path: string): Promise<Answer> {
    return this.call('GET', path);
  }

  /** Like `get`, but each number is given as its text, so that a 64-bit integer keeps all its digits. */
  getExactly<Answer>(path: string): Promise<Answer> {
    const quote = (token: string): string => (token.startsWith('"') ? token : `"${token}"`);
    const parse = (text: string): Answer => JSON.parse(text.replaceAll(STRING_OR_NUMBER, quote));
    return this.#fetch('GET', `/admin/v2${path}`, undefined, parse);
  }

  /** Like `call`, but gives `undefined` for a 404. */
  async callIfFound<Answer = unknown>(method: string, path: string): Promise<Answer | undefined> {
    return this.call<Answer>(method, path).catch((error: unknown) => {
      if (isNotFound(error)) return undefined;
      throw error;
    });
  }

  /** Makes what `path` names, unless that exists. */
  async ensure(path: string, body?: unknown): Promise<void> {
    await this.call('PUT', path, body).catch((error: unknown) => {
      if (!(error instanceof ApiError && error.status === 409)) throw error;
    });
  }

  /** Runs `work` with a connection to the broker that serves the topic. */
  async connected<Result>(
    topic: string,
    work: (connection: PulsarConnection) => Promise<Result>,
  ): Promise<Result> {
    const { authorization, timeoutSeconds } = this.#endpoint;
    const urls = await this.#fetch<{ brokerUrl?: string; brokerUrlTls?: string }>(
      'GET',
      `/lookup/v2/topic${pathOf(topic)}`,
    );
    const [plain, secure] = [urls.brokerUrl, urls.brokerUrlTls];
    const prefersTls = this.#serviceUrl?.protocol === 'pulsar+ssl:' || this.base.startsWith('https:');
    const broker = new URL((prefersTls ? secure || plain : plain || secure)!);
    if (prefersTls && this.#serviceUrl === undefined && broker.protocol !== 'pulsar+ssl:')
      throw new Error(
        `${this.base} gives only ${broker.href} for ${topic}, where the login would go unencrypted; name the address to use with --service-url`,
      );
    const [scheme, secret] = authorization.split(' ');
    const connection = await PulsarConnection.open({
      url: this.#serviceUrl ?? broker,
      proxyToBroker: this.#serviceUrl && broker.host,
      authMethod: scheme === 'Basic' ? 'basic' : 'token',
      authData: Buffer.from(secret, scheme === 'Basic' ? 'base64' : 'utf8'),
      timeoutSeconds,
    });
    return work(connection).finally(() => connection.close());
  }

  /** A broker redirects a request to the topic's owner, and `fetch` would drop the login on the way. */
  async #fetch<Answer>(
    method: string,
    path: string,
    body?: unknown,
    parse: (text: string) => Answer | null = JSON.parse,
  ): Promise<Answer> {
    const { authorization, timeoutSeconds } = this.#endpoint;
    const headers = { authorization, 'content-type': 'application/json' };
    const signal = AbortSignal.timeout(timeoutSeconds * 1000);
    const request = { method, headers, body: JSON.stringify(body), redirect: 'manual', signal } as const;
    const subject = `${method} ${this.base}${path}`;
    let url = new URL(this.base + path);
    for (let redirects = 0; redirects <= MOST_REDIRECTS; redirects++) {
      const [response, text] = await fetch(url, request)
        .then(async (each) => [each, await each.text()] as const)
        .catch((error: Error) => {
          throw new Error(`${subject}: ${describeError(error.cause ?? error)}`, { cause: error });
        });
      if (response.ok) return text === '' ? (undefined as Answer) : ((parse(text) ?? undefined) as Answer);
      if (response.status !== 307)
        throw new ApiError(response.status, path, { reason: `${subject}: ${reasonOf(response, text)}` });
      url = new URL(response.headers.get('location')!, url);
      if (!url.href.startsWith(new URL(this.base).protocol))
        throw new Error(`${subject}: redirected to ${url.origin}, which has another scheme`);
    }
    throw new Error(`${subject}: redirected more than ${MOST_REDIRECTS} times`);
  }
}

function reasonOf({ status, headers }: Response, text: string): string {
  const isJson = headers.get('content-type')?.includes('json') && text.startsWith('{');
  const reason = (isJson && JSON.parse(text).reason) || `HTTP status ${status}`;
  return status === 401 || status === 403 ? `${reason}; a migration needs a superuser's login` : reason;
}
