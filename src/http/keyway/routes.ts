import { VERSION } from '../../support/version.ts';
import type { HttpContext } from '../context.ts';
import { addDefinitionsRoutes } from '../definitions.ts';
import { addAccessRoute } from './access.ts';
import { createApi, type KeywayApi } from './api.ts';
import { addArchiveRoute } from './archive.ts';
import { addAuditRoute } from './audit.ts';
import { addBackupRoutes } from './backup.ts';
import { addCompactionRoute } from './compaction.ts';
import { addCloseConnectionsRoute } from './connections.ts';
import { addDispatchRoute } from './dispatch.ts';
import { addDoctorRoute } from './doctor.ts';
import { addDryRunRoutes } from './dry-runs.ts';
import { addEraseRoute } from './erase.ts';
import { addHeldRoutes } from './held.ts';
import { addHistoryRoutes } from './history.ts';
import { addLagRoutes } from './lag.ts';
import { addMessageRoutes } from './messages.ts';
import { addNatsRoute } from './nats.ts';
import { addNodeSettingsRoutes } from './node-settings.ts';
import { addMembershipRoutes } from './nodes.ts';
import { addPolicyReportRoutes } from './policies.ts';
import { addPurgeRoute } from './purge.ts';
import { addRebindRoutes } from './rebind.ts';
import { addRestoreRoutes } from './restore.ts';
import { addStopRoute } from './stop.ts';
import { addSubscriptionRoutes } from './subscriptions.ts';
import { addSuperStreamRoutes } from './super-streams.ts';
import { addTimelineRoute } from './timeline.ts';
import { addTokenRoutes } from './tokens.ts';
import { addTrafficRoutes } from './traffic.ts';
import { addTransactionRoutes } from './transactions.ts';
import { addTrialRoute } from './trial.ts';

/** Keyway's additions to RabbitMQ's API. Each route that is added with `api.openapi` is in the OpenAPI document. */
export function keywayRoutes(context: HttpContext): KeywayApi {
  const api = createApi();
  addAccessRoute(api, context);
  addArchiveRoute(api, context);
  addAuditRoute(api, context);
  addBackupRoutes(api, context);
  addCloseConnectionsRoute(api, context);
  addCompactionRoute(api, context);
  addDefinitionsRoutes(api, context);
  addDispatchRoute(api, context);
  addDoctorRoute(api, context);
  addDryRunRoutes(api, context);
  addEraseRoute(api, context);
  addHeldRoutes(api, context);
  addHistoryRoutes(api, context);
  addLagRoutes(api, context);
  addMessageRoutes(api, context);
  addMembershipRoutes(api, context);
  addNatsRoute(api, context);
  addNodeSettingsRoutes(api, context);
  addStopRoute(api, context);
  addPolicyReportRoutes(api, context);
  addPurgeRoute(api);
  addRebindRoutes(api, context);
  addRestoreRoutes(api, context);
  addSubscriptionRoutes(api, context);
  addSuperStreamRoutes(api);
  addTimelineRoute(api, context);
  addTokenRoutes(api, context);
  addTrafficRoutes(api, context);
  addTransactionRoutes(api, context);
  addTrialRoute(api);
  api.doc31('/openapi.json', {
    openapi: '3.1.0',
    info: {
      title: 'Keyway',
      version: VERSION,
      description: "Keyway's additions to RabbitMQ's management API.",
    },
    servers: [{ url: '/api/keyway' }],
    security: [{ basic: [] }, { bearer: [] }],
  });
  return api;
}
