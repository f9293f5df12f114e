import { z } from '@hono/zod-openapi';
import { preconditionFailed } from '../../support/errors.ts';
import { requireRole } from '../authentication.ts';
import type { HttpContext } from '../context.ts';
import { outsideEdit } from '../edits.ts';
import { HttpError } from '../errors.ts';
import { CONTROL_SOCKET } from '../side-doors.ts';
import { defineRoute, json, type KeywayApi } from './api.ts';

const stopRoute = defineRoute({
  method: 'post',
  path: '/node/stop',
  summary: 'Stop the node that answers, as SIGTERM does. Only the control socket takes this request',
  middleware: [requireRole('administrator'), outsideEdit],
  responses: { 202: json('The node is stopping', z.object({ pid: z.int() })) },
});

export function addStopRoute(api: KeywayApi, { broker, stopProcess }: HttpContext): void {
  api.openapi(stopRoute, (c) => {
    // No password could start the node again, so no password is enough to stop it.
    if (c.env.relayedFor !== undefined || c.env.peer.sideDoor !== CONTROL_SOCKET)
      throw new HttpError(
        403,
        'forbidden',
        'a node is stopped only through its control socket. Name the socket in KEYWAY_CONTROL_SOCKET, and give no URL or token',
      );
    if (stopProcess === undefined)
      throw preconditionFailed('this broker is part of another program, which must close it');
    broker.logger.info({ user: c.var.principal.name }, 'asked to stop');
    // Stopping closes every socket, so the answer goes first.
    c.env.outgoing.once('close', stopProcess);
    return c.json({ pid: process.pid }, 202);
  });
}
