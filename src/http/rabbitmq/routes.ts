import { Hono } from 'hono';
import { requireRole } from '../authentication.ts';
import type { Env, HttpContext } from '../context.ts';
import { addAuthRoutes } from './access/auth.ts';
import { addLimitRoutes } from './access/limits.ts';
import { addPermissionRoutes } from './access/permissions.ts';
import { addUserRoutes } from './access/users.ts';
import { addVhostRoutes } from './access/vhosts.ts';
import { addBindingRoutes } from './bindings.ts';
import { addChannelRoutes } from './channels.ts';
import { addConnectionRoutes, connectionFinderOn } from './connections.ts';
import { addConsumerRoutes } from './consumers.ts';
import { addExchangeRoutes } from './exchanges.ts';
import { addGetRoute } from './get.ts';
import { addHealthRoutes } from './health.ts';
import { addLinkRoutes } from './links.ts';
import { surveyOn } from './lists/survey.ts';
import { addNodeRoutes } from './nodes.ts';
import { addOverviewRoutes } from './overview.ts';
import { addGlobalParameterRoutes, addParameterRoutes } from './parameters.ts';
import { addPolicyRoutes } from './policies.ts';
import { addPublishRoute } from './publish.ts';
import { addQueueRoutes } from './queues.ts';
import { addQuorumRoutes } from './quorum.ts';
import { addStreamRoutes } from './streams.ts';

const RESOURCES = [
  addAuthRoutes,
  addBindingRoutes,
  addChannelRoutes,
  addConnectionRoutes,
  addConsumerRoutes,
  addExchangeRoutes,
  addGetRoute,
  addHealthRoutes,
  addLimitRoutes,
  addLinkRoutes,
  addNodeRoutes,
  addOverviewRoutes,
  addParameterRoutes,
  addPermissionRoutes,
  addPolicyRoutes,
  addPublishRoute,
  addQueueRoutes,
  addQuorumRoutes,
  addStreamRoutes,
  addUserRoutes,
  addVhostRoutes,
  addGlobalParameterRoutes,
];

/** RabbitMQ's management API. */
export function rabbitmqRoutes(context: HttpContext): Hono<Env> {
  const routes = new Hono<Env>().use(requireRole('management'));
  const api = {
    ...context,
    routes,
    survey: surveyOn(context.broker, context.rates),
    connectionNamed: connectionFinderOn(context),
  };
  for (const addRoutes of RESOURCES) addRoutes(api);
  return routes;
}
