import type { DefinitionsDocument } from '../broker/definitions/document.ts';
import type { FirstUserOptions } from '../broker/first-user.ts';
import { UsageError } from '../support/errors.ts';
import type { Logger } from '../support/logger.ts';
import type { Settings } from './settings.ts';

/** Which user a broker gives itself, when `imported` are about to be imported. */
export function chooseFirstUser(
  { adminUser: name, adminPassword: password, adminUnlessImported, remoteGuest, defaultVhost }: Settings,
  imported: DefinitionsDocument['users'],
  logger: Logger,
): FirstUserOptions {
  if ((name === undefined) !== (password === undefined))
    throw new UsageError('admin-user and admin-password must be given together');
  if (adminUnlessImported && imported.length > 0) {
    if (name !== undefined)
      logger.warn(
        { user: name },
        'the setting for the first user has no effect, since the definitions have users',
      );
    return { defaultVhost, needsNoGuest: true };
  }
  return {
    defaultVhost,
    firstAdministrator: name === undefined || password === undefined ? undefined : { name, password },
    // RabbitMQ adds no guest beside even those definitions that have no users, so nobody expects a remote one.
    needsNoGuest:
      (remoteGuest && (adminUnlessImported === true || imported.length > 0)) ||
      imported.some(({ tags }) => tags?.includes('administrator')),
  };
}
