import { parseAmqpUri } from '../../../../support/amqp-uri.ts';
import { describeError, UsageError } from '../../../../support/errors.ts';
import { ApiClient, ApiError, ConnectionError, type Item } from '../../client/api.ts';
import { originEndpointOf } from '../options.ts';

export interface Overview {
  readonly node: string;
  readonly cluster_name: string;
  readonly product_name?: string;
  readonly product_version?: string;
  readonly listeners?: readonly { readonly protocol: string; readonly port: number }[];
  readonly object_totals?: { readonly connections?: number };
}

export interface OriginDepth {
  readonly vhost: string;
  readonly name: string;
  readonly type: string;
  /** Absent for a queue that is down, and for a RabbitMQ stream. An absent count must never be read as 0. */
  readonly messages?: number | null;
}

export interface OriginConnection {
  readonly name: string;
  readonly user: string;
  readonly protocol?: string;
  readonly client_properties?: Item;
}

interface Clients {
  readonly listed: OriginConnection[];
  /** How many of `listed` are Keyway's own links, which the list gives no way to tell from clients. */
  readonly listedLinks: number;
  /** Clients that the origin counts but does not list. Undefined if it gives no count. */
  readonly unlisted: number | undefined;
}

/** The broker that is migrated from. The command only reads from it, and shovels take its messages. */
export class OriginBroker {
  /** The management URL, without credentials. */
  readonly base: string;
  readonly #url: URL;
  readonly #api: ApiClient;
  readonly #amqpUrl: string | undefined;

  constructor(url: string | undefined, amqpUrl: string | undefined, timeoutSeconds: number) {
    this.#api = new ApiClient(originEndpointOf(url, undefined, timeoutSeconds));
    if (amqpUrl !== undefined && parseAmqpUri(amqpUrl).host === '')
      throw new UsageError('--amqp must name a host');
    this.base = this.#api.endpoint.base;
    this.#url = new URL(url!);
    this.#amqpUrl = amqpUrl;
  }

  get user(): string {
    return this.#api.endpoint.user!;
  }

  /** The user that the shovels log in as. */
  get amqpUser(): string {
    return this.#amqpUrl?.includes('@') ? parseAmqpUri(this.#amqpUrl).user : this.user;
  }

  get<Answer>(route: string): Promise<Answer> {
    return this.#api.get<Answer>(route).catch((error: unknown) => {
      const advice =
        error instanceof ApiError && error.status === 401 ? '; --from needs an administrator' : '';
      const cause = describeError(error instanceof ConnectionError ? error.cause : error);
      throw new Error(`cannot read ${this.base}/api${route.replace(/\?.*/, '')}: ${cause}${advice}`, {
        cause: error,
      });
    });
  }

  async permittedVhosts(user: string): Promise<Set<unknown>> {
    const all = await this.get<Item[]>('/permissions');
    return new Set(all.filter((each) => each.user === user).map(({ vhost }) => vhost));
  }

  /**
   * How many messages each queue has, with the unacked ones that a shovel cannot see. RabbitMQ gives these totals
   * even while its statistics are switched off. A quorum queue's may be seconds behind.
   */
  depths(): Promise<OriginDepth[]> {
    return this.get('/queues?disable_stats=true&enable_queue_totals=true&columns=vhost,name,type,messages');
  }

  /** How many messages wait in each delayed exchange. */
  async delayedDepths(): Promise<OriginDepth[]> {
    const all = await this.get<(OriginDepth & { messages_delayed?: number })[]>(
      '/exchanges?columns=vhost,name,type,messages_delayed',
    );
    return all
      .filter(({ type }) => type === 'x-delayed-message')
      .map((exchange) => ({ ...exchange, messages: exchange.messages_delayed }));
  }

  /**
   * The origin's clients, without its plug-ins and Keyway's links, of which `ownLinks` are known to be connected. With
   * the metrics collector off, RabbitMQ 4 counts connections but lists none, and 3.10 lists them with no properties.
   */
  async clients(ownLinks = 0): Promise<Clients> {
    const total = (await this.get<Overview>('/overview')).object_totals?.connections;
    const all = await this.get<OriginConnection[]>(
      '/connections?columns=name,user,protocol,client_properties',
    );
    const others = all.filter((each) => each.client_properties?.product !== 'Keyway');
    const listed = others.filter((each) => !each.protocol?.startsWith('Direct'));
    const unrecognisedLinks = Math.max(0, ownLinks - (all.length - others.length));
    const anonymous = listed.filter((each) => Object.keys(each.client_properties ?? {}).length === 0);
    const listedLinks = Math.min(unrecognisedLinks, anonymous.length);
    const known = all.length + unrecognisedLinks - listedLinks;
    return { listed, listedLinks, unlisted: total === undefined ? undefined : Math.max(0, total - known) };
  }

  /** Returns a function for each virtual host's URI. Without --amqp, the host and user are the management URL's. */
  amqpUris({ listeners = [] }: Overview): (vhost: string) => string {
    const { protocol, hostname, username, password } = this.#url;
    const portOf = (name: string): number | undefined =>
      listeners.find((each) => each.protocol === name)?.port;
    const isSecure =
      protocol === 'https:' || (portOf('amqp') === undefined && portOf('amqp/ssl') !== undefined);
    const port = portOf(isSecure ? 'amqp/ssl' : 'amqp');
    if (this.#amqpUrl === undefined && port === undefined)
      throw new Error(
        `${this.base} lists no port for AMQP${isSecure ? ' over TLS' : ''}: name one with --amqp`,
      );
    const url = new URL(this.#amqpUrl ?? `${isSecure ? 'amqps' : 'amqp'}://${hostname}:${port}`);
    if (url.username === '') Object.assign(url, { username, password });
    return (vhost) => Object.assign(url, { pathname: `/${encodeURIComponent(vhost)}` }).href;
  }
}
