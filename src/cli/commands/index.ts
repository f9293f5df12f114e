import type { ClientCommand } from '../client/command.ts';
import { BACKUP_COMMAND } from './backup.ts';
import { CONNECTION_COMMANDS } from './connections.ts';
import { DEFINITION_COMMANDS } from './definitions.ts';
import { LIMIT_COMMANDS } from './limits.ts';
import { MESSAGE_COMMANDS } from './messages.ts';
import { PARAMETER_COMMANDS } from './parameters.ts';
import { PERMISSION_COMMANDS } from './permissions.ts';
import { POLICY_COMMANDS } from './policies.ts';
import { QUEUE_COMMANDS } from './queues.ts';
import { STATUS_COMMANDS } from './status.ts';
import { USER_COMMANDS } from './users.ts';
import { VHOST_COMMANDS } from './vhosts.ts';

/** Every client command, under its heading in the help. */
export const COMMANDS: Record<string, readonly ClientCommand[]> = {
  Status: STATUS_COMMANDS,
  'Queues and messages': [...QUEUE_COMMANDS, ...MESSAGE_COMMANDS],
  Connections: CONNECTION_COMMANDS,
  Users: USER_COMMANDS,
  'Virtual hosts': VHOST_COMMANDS,
  Permissions: PERMISSION_COMMANDS,
  Limits: LIMIT_COMMANDS,
  'Policies and parameters': [...POLICY_COMMANDS, ...PARAMETER_COMMANDS],
  'Definitions and backups': [...DEFINITION_COMMANDS, BACKUP_COMMAND],
};
