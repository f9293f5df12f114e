// A broker of the test's own on a simulated disk, with clients for each protocol that can log in as any user.
import { hashPublicPassword } from '../../src/broker/access/passwords.ts';
import { Server } from '../../src/server/server.ts';
import { embeddedDefaults } from '../../src/server/settings.ts';
import { FileVolume } from '../../src/storage/journal/file/file-volume.ts';
import { connect, openChannel } from './amqp.ts';
import { RawPulsar } from './raw-pulsar.ts';
import { SimulatedDisk } from './simulated-disk.ts';

export const passwordOf = (user) => (user === 'guest' ? user : `secret-of-${user}`);
export const basic = (user, password = passwordOf(user)) => ({
  authMethod: 'basic',
  authData: Buffer.from(`${user}:${password}`),
});
export const bearer = (token) => ({ authMethod: 'token', authData: Buffer.from(token) });

export class Site {
  /** What the broker has logged, as JSON. */
  log = [];

  /** Apart from `clock`, `capacity`, `seed`, `inMemory` and `objectStore`, the options are the server's settings. */
  static async open(t, { clock, capacity, seed, inMemory, objectStore, ...settings } = {}) {
    const site = Object.assign(new Site(), {
      t,
      clock,
      capacity,
      objectStore,
      settings,
      disk: inMemory ? undefined : new SimulatedDisk(seed),
    });
    await site.#start();
    t.after(() => site.server.close().catch(() => {}));
    return site;
  }

  get broker() {
    return this.server.broker;
  }

  get vhost() {
    return this.broker.vhosts.get('/');
  }

  async restart() {
    await this.server.close();
    await this.#start();
  }

  async crash() {
    this.disk.cutPower();
    await this.server.close().catch(() => {});
    await this.#start();
  }

  /** A user who may do all that `permission` does not narrow in `/`. */
  addUser(
    name,
    { tags = [], limits = {}, password = hashPublicPassword(passwordOf(name)), ...permission } = {},
  ) {
    this.broker.users.set({ name, password, tags, limits });
    this.permit(name, permission);
    return name;
  }

  permit(user, permission, vhost = this.vhost) {
    vhost.permissions.set(user, { configure: '.*', write: '.*', read: '.*', ...permission });
  }

  amqp(user = 'guest', { password = passwordOf(user), vhost = '/', ...options } = {}) {
    const { protocol, hostname, port } = new URL(this.server.amqpUrl);
    const url = {
      protocol: protocol.slice(0, -1),
      hostname,
      port,
      username: user,
      password,
      vhost: encodeURIComponent(vhost),
    };
    return connect(this.t, url, options);
  }

  async channel(user, options) {
    return openChannel(await this.amqp(user, options));
  }

  /** Takes a user's name, or the fields of the connect command. */
  pulsar(login = {}, tls) {
    return RawPulsar.open(
      this.t,
      this.server.pulsarUrl,
      typeof login === 'string' ? basic(login) : login,
      tls,
    );
  }

  /** A call to Pulsar's admin routes. With no user it is anonymous. */
  async admin(method, path, { user, body, headers } = {}) {
    const response = await fetch(new URL(path, `${this.server.httpUrl}/admin/v2/`), {
      method,
      headers: {
        ...(user && { authorization: `Basic ${basic(user).authData.toString('base64')}` }),
        ...headers,
      },
      ...(body !== undefined && { body: JSON.stringify(body) }),
    });
    const isJson = response.headers.get('content-type')?.includes('json');
    return { status: response.status, body: await (isJson ? response.json() : response.text()) };
  }

  async #start() {
    const write = (fields, message) => this.log.push(JSON.stringify({ ...fields, message }));
    const logger = { debug: write, info: write, warn: write, error: write };
    const volume = this.disk && new FileVolume(this.disk.mount(), '/', logger, 64 << 10);
    this.server = await Server.start(
      { ...embeddedDefaults(), ...this.settings },
      { volume, logger, clock: this.clock, capacity: this.capacity, objectStore: this.objectStore },
    );
  }
}
