import type { Duplex } from 'node:stream';
import { nameOfUser, principalOf, type UserReference } from '../broker/access/principal.ts';
import { hasRole, type Users } from '../broker/access/users.ts';
import { privilegeOf } from '../broker/definitions/links.ts';
import type { LinkStatus } from '../broker/link-status.ts';
import type { AmqpClient } from '../protocols/amqp091/client/client.ts';
import { type ClientOptions, type Dial, dialOf } from '../protocols/shared/dial.ts';
import type { AmqpUri } from '../support/amqp-uri.ts';
import { byName } from '../support/collections/compare.ts';

const HEARTBEAT_SECONDS = 10;

/** Whose connection it is. */
export interface LinkIdentity extends Pick<LinkStatus, 'kind' | 'name'> {
  /** The link's maker, whose rights the link has. */
  readonly user: UserReference | undefined;
}

/** A connection to a link's source or destination. */
export interface LinkConnection<Client = AmqpClient> {
  readonly client: Client;
  readonly uri: AmqpUri;
  /** Aborted when the connection has ended, with the cause. */
  readonly signal: AbortSignal;
  /** Drops the connection. */
  readonly fail: (error: unknown) => void;
}

export type OpenClient<Client> = (uri: AmqpUri, dial: Dial, options: ClientOptions) => Promise<Client>;

/** A virtual host of one broker, as the headers `x-received-from` and `x-bound-from` name it. */
export interface VhostIdentity {
  readonly 'cluster-name': string;
  readonly vhost: string;
}

export function vhostIdentityOf({ client, uri }: LinkConnection): VhostIdentity {
  const clusterName = client.serverProperties.get('cluster_name')?.asText() ?? uri.host;
  return { 'cluster-name': clusterName, vhost: uri.vhost };
}

/** Opens links' connections, with no more rights than each link's maker has. */
export class LinkDialer {
  readonly #users: Users;
  readonly #isPermitted: (user: string, vhost: string) => boolean;
  readonly #dialLocal: (user: UserReference) => Duplex;

  constructor(
    users: Users,
    isPermitted: (user: string, vhost: string) => boolean,
    dialLocal: (user: UserReference) => Duplex,
  ) {
    this.#users = users;
    this.#isPermitted = isPermitted;
    this.#dialLocal = dialLocal;
  }

  /** Connects and calls `work`. Resolves when the connection has ended, with the cause. */
  async connect<Client>(
    link: LinkIdentity,
    uri: AmqpUri,
    open: OpenClient<Client>,
    stop: AbortSignal,
    work: (connection: LinkConnection<Client>) => Promise<void>,
  ): Promise<unknown> {
    const lifetime = new AbortController();
    const { signal } = lifetime;
    const fail = (error: unknown): void => lifetime.abort(error);
    const ended = new Promise((resolve) => signal.addEventListener('abort', resolve));
    const onStop = (): void => fail(stop.reason);
    stop.addEventListener('abort', onStop);
    this.#open(link, uri, open, signal, fail)
      .then((client) => work({ client, uri, signal, fail }))
      .catch(fail);
    await ended;
    stop.removeEventListener('abort', onStop);
    return signal.reason;
  }

  async #open<Client>(
    { kind, name, user }: LinkIdentity,
    uri: AmqpUri,
    open: OpenClient<Client>,
    signal: AbortSignal,
    onError: LinkConnection['fail'],
  ): Promise<Client> {
    const options = { signal, onError, name: `${kind} ${name}`, heartbeat: HEARTBEAT_SECONDS };
    this.#checkPrivilege(user, uri);
    if (uri.host !== '') return open(uri, await dialOf(uri), options);
    const localUser = this.#localUser(user, uri.vhost);
    return open(
      {
        ...uri,
        user: nameOfUser(localUser),
        password: '',
        query: { heartbeat: '0', hostname: uri.query.hostname },
      },
      (onRead) => this.#dialLocal(localUser).on('data', (bytes: Buffer) => onRead(bytes, bytes.length)),
      options,
    );
  }

  /** Checked at each connection: an upstream set can reuse an administrator's URI, and a maker can lose the tag. */
  #checkPrivilege(user: UserReference | undefined, uri: AmqpUri): void {
    const maker = user === undefined ? undefined : principalOf({ user, method: 'link' }, this.#users);
    const privilege = maker?.isDeleted === false && !hasRole(maker, 'administrator') && privilegeOf(uri);
    if (privilege) throw new Error(`${privilege}, and this one is made by '${nameOfUser(user)}'`);
  }

  /** A link with no maker was imported. Only administrators import, so the link runs as an administrator. */
  #localUser(user: UserReference | undefined, vhost: string): UserReference {
    if (user !== undefined) {
      if (typeof user !== 'string' || this.#users.get(user) !== undefined) return user;
      throw new Error(`user '${user}', who made this link, is deleted; set its parameter again as another`);
    }
    const administrators = this.#users.all.filter(
      (each) => hasRole(each, 'administrator') && this.#isPermitted(each.name, vhost),
    );
    if (administrators.length > 0) return administrators.sort(byName)[0].name;
    throw new Error(
      `an imported link runs as an administrator, and none has permissions in vhost '${vhost}'`,
    );
  }
}
