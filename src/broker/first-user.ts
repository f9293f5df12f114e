import { DEFAULT_VHOST } from '../support/pulsar-names.ts';
import { hashPassword, hashPublicPassword, isPassword, type PasswordHash } from './access/passwords.ts';
import { EVERYTHING } from './access/permissions.ts';
import { GUEST, hasRole, type Users } from './access/users.ts';
import { nameNewCluster } from './cluster/cluster-name.ts';
import { type Events, THE_BROKER } from './events/events.ts';
import type { Catalogs } from './topology/catalog.ts';
import type { VirtualHost } from './virtual-host.ts';

export interface FirstUserOptions {
  /** Added if the broker has no administrator but guest. A new broker with this administrator gets no guest. */
  readonly firstAdministrator?: { readonly name: string; readonly password: string };
  /** The definitions that are about to be imported have users who take guest's place. */
  readonly needsNoGuest?: boolean;
  /** A new broker's virtual host. */
  readonly defaultVhost?: string | undefined;
}

interface StartingBroker {
  readonly catalogs: Catalogs;
  readonly events: Events;
  readonly users: Users;
  readonly vhosts: ReadonlyMap<string, VirtualHost>;
  addVirtualHost(name: string): void;
}

/** Gives the broker an administrator if it needs one. A new broker also gets its name and the default virtual host. */
export async function addFirstUser(broker: StartingBroker, options: FirstUserOptions): Promise<void> {
  const { users, vhosts } = broker;
  const isNew = vhosts.size + users.all.length === 0;
  const hasOwn = users.all.some((user) => user.name !== GUEST && hasRole(user, 'administrator'));
  const given = options.firstAdministrator;
  const guest = given?.name === GUEST ? users.get(GUEST) : undefined;
  const isGuestChanged = guest !== undefined && !(await isPassword(GUEST, guest.password));
  // A restart must not bring back, with the password that everyone knows, a guest who was deleted or restricted.
  const isPublicAgain = !isNew && given?.name === GUEST && given.password === GUEST;
  const wanted = hasOwn || isGuestChanged || isPublicAgain ? undefined : given;
  // Hash first, so that the changes below are made in one turn and survive a crash together.
  const password = wanted && (await hashPassword(wanted.password));
  const add = (name: string, hash: PasswordHash): void => {
    users.set({ name, password: hash, tags: ['administrator'], limits: {} });
    for (const { permissions } of vhosts.values()) permissions.set(name, EVERYTHING);
    const fields = { name, new: true, tags: ['administrator'] };
    broker.events.record({ ...THE_BROKER, isAdministering: true }, { action: 'user.set', fields });
  };
  if (isNew) {
    nameNewCluster(broker.catalogs);
    broker.addVirtualHost(options.defaultVhost ?? DEFAULT_VHOST);
  }
  if (wanted && password) add(wanted.name, password);
  else if (isNew && !options.needsNoGuest) add(GUEST, hashPublicPassword(GUEST));
}
