import { z } from '@hono/zod-openapi';
import { Rights } from '../../broker/access/rights.ts';
import type { VirtualHost } from '../../broker/virtual-host.ts';
import { Pacer } from '../../support/async/pacer.ts';
import type { HttpContext } from '../context.ts';
import { managed, watched } from '../vhost-scope.ts';
import { component, defineRoute, json, type KeywayApi } from './api.ts';

const STEPS_PER_NAME = 5;

const Access = component('Access', {
  vhost: z.string(),
  lists: z.boolean().describe('The user can list its queues, exchanges, policies and links'),
  readsAll: z.boolean().describe('No finding, held message or key in it is hidden from the user'),
});

const route = defineRoute({
  method: 'get',
  path: '/access',
  summary: 'How much the user sees of each virtual host, so that an empty answer is not taken for good news',
  responses: { 200: json('The virtual hosts that the user may know of', z.array(Access)) },
});

export type AccessJson = z.infer<typeof Access>;

export function addAccessRoute(api: KeywayApi, { broker }: HttpContext): void {
  api.openapi(route, async (c) => {
    const { principal } = c.var;
    const pacer = new Pacer(broker.clock);
    const listed = new Set(managed.names(c));
    const rows: AccessJson[] = [];
    for (const vhost of watched.vhosts(c)) {
      const readsAll =
        principal.mayEnter(vhost) && (await readsEverything(new Rights(principal, vhost), vhost, pacer));
      rows.push({ vhost: vhost.name, lists: listed.has(vhost.name), readsAll });
    }
    return c.json(rows, 200);
  });
}

async function readsEverything(rights: Rights, vhost: VirtualHost, pacer: Pacer): Promise<boolean> {
  for (const { kind, name } of [...vhost.exchanges.values(), ...vhost.queues.values()]) {
    if (!rights.allows('read', kind, name)) return false;
    if (kind === 'exchange' && rights.readableKeys(name) !== undefined) return false;
    if (pacer.step(STEPS_PER_NAME)) await pacer.pause();
  }
  return true;
}
