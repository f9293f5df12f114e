import { z } from '@hono/zod-openapi';
import type { VirtualHost } from '../../broker/virtual-host.ts';
import { byName } from '../../support/collections/compare.ts';
import { managed } from '../vhost-scope.ts';
import { component, defineRoute, json, type KeywayApi } from './api.ts';

const SuperStream = component('SuperStream', {
  vhost: z.string(),
  name: z.string(),
  kind: z.enum(['super-stream', 'partitioned-topic']),
  partitions: z.array(z.string()).describe('The streams, in order'),
});

export type SuperStreamJson = z.infer<typeof SuperStream>;

export function addSuperStreamRoutes(api: KeywayApi): void {
  for (const path of ['/super-streams', '/super-streams/{vhost}']) {
    const route = defineRoute({
      method: 'get',
      path,
      summary: "List super streams and Pulsar's partitioned topics",
      responses: { 200: json('By virtual host and name', z.array(SuperStream)) },
    });
    api.openapi(route, (c) => c.json(managed.vhosts(c).flatMap(superStreamsIn), 200));
  }
}

function superStreamsIn({ name: vhost, topics }: VirtualHost): SuperStreamJson[] {
  const rows = topics.listPartitioned().map((name): SuperStreamJson => ({
    vhost,
    name: name.stream,
    kind: topics.superStreamOf(name) ? 'super-stream' : 'partitioned-topic',
    partitions: topics.partitionsNamed(name.stream)!.map(({ stream }) => stream),
  }));
  return rows.sort(byName);
}
