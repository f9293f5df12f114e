import type { ClientCommand } from '../client/command.ts';
import { LIMIT_COMMANDS } from './access/limits.ts';
import { PERMISSION_COMMANDS } from './access/permissions.ts';
import { USER_COMMANDS } from './access/users.ts';
import { TRACE_COMMANDS, VHOST_COMMANDS } from './access/vhosts.ts';
import { AUDIT_COMMAND } from './audit.ts';
import { BACKUP_COMMAND } from './backup.ts';
import { CHECK_COMMANDS } from './checks.ts';
import { CONNECTION_COMMANDS } from './connections.ts';
import { DEFINITION_COMMANDS } from './definitions.ts';
import { DOCTOR_COMMAND } from './doctor.ts';
import { ERASE_COMMAND } from './erase.ts';
import { HELD_COMMANDS } from './held.ts';
import { INCIDENT_COMMANDS } from './incident.ts';
import { LINK_COMMANDS } from './links.ts';
import { MESSAGE_COMMANDS } from './messages.ts';
import { MIGRATE_COMMAND } from './migrate.ts';
import { NODE_COMMANDS } from './nodes.ts';
import { PARAMETER_COMMANDS } from './parameters.ts';
import { POLICY_COMMANDS } from './policies.ts';
import { QUEUE_COMMANDS } from './queues.ts';
import { REBIND_COMMAND } from './rebind.ts';
import { reportCommand } from './report.ts';
import { RESTORE_COMMAND } from './restore.ts';
import { STATUS_COMMANDS } from './status.ts';
import { SUPER_STREAM_COMMANDS } from './super-streams.ts';
import { TRAFFIC_COMMAND } from './traffic.ts';

/** Every client command, under its heading in the help. */
export const COMMANDS: Record<string, readonly ClientCommand[]> = {
  Status: STATUS_COMMANDS,
  'Health checks': CHECK_COMMANDS,
  Incidents: [reportCommand(() => Object.values(COMMANDS).flat()), ...INCIDENT_COMMANDS],
  Nodes: NODE_COMMANDS,
  'Queues and messages': [...QUEUE_COMMANDS, ...SUPER_STREAM_COMMANDS, ...MESSAGE_COMMANDS, ERASE_COMMAND],
  Routing: [DOCTOR_COMMAND, TRAFFIC_COMMAND, REBIND_COMMAND, ...HELD_COMMANDS],
  Connections: CONNECTION_COMMANDS,
  Users: USER_COMMANDS,
  'Virtual hosts': VHOST_COMMANDS,
  Permissions: PERMISSION_COMMANDS,
  Limits: LIMIT_COMMANDS,
  'Audit and tracing': [AUDIT_COMMAND, ...TRACE_COMMANDS],
  'Policies and parameters': [...POLICY_COMMANDS, ...PARAMETER_COMMANDS],
  'Shovels and federation': [...LINK_COMMANDS, MIGRATE_COMMAND],
  'Definitions and backups': [...DEFINITION_COMMANDS, BACKUP_COMMAND, RESTORE_COMMAND],
};
