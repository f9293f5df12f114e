// The HTTP API: a monitor that polls, and an operator who makes, uses and removes things.
import { request } from '../request.js';

const POLLED = [
  '/api/overview',
  '/api/queues',
  '/api/connections',
  '/api/channels',
  '/api/consumers',
  '/api/exchanges',
  '/api/nodes',
  '/api/mqtt/sessions',
  '/api/stream/publishers',
  '/api/health/checks/alarms',
  '/metrics',
  '/metrics/per-object',
];

export async function visit(scope) {
  await request(scope, 'GET', scope.pick(POLLED));
  await request(scope, 'GET', '/metrics');
  if (scope.round % 5 === 0) await useVirtualHost(scope);
}

async function useVirtualHost(scope) {
  const { name, ledger } = scope;
  const call = (method, path, body) => request(scope, method, `/api/${path}`, body);
  await call('PUT', `vhosts/${name}`, {});
  await call('PUT', `users/${name}`, { password_hash: '', tags: 'management' });
  for (const user of [name, 'guest'])
    await call('PUT', `permissions/${name}/${user}`, { configure: '.*', write: '.*', read: '.*' });
  await call('PUT', `policies/${name}/${name}`, { pattern: `^${name}`, definition: { 'max-length': 10 } });
  await call('PUT', `queues/${name}/${name}`, { durable: true, arguments: { 'x-queue-type': 'quorum' } });
  await ledger.roundTrip(name, 1, async ([body]) => {
    const message = {
      routing_key: name,
      payload: String(body),
      payload_encoding: 'string',
      properties: { delivery_mode: 2 },
    };
    await call('POST', `exchanges/${name}/amq.default/publish`, message);
    ledger.receive(
      name,
      await call('POST', `queues/${name}/${name}/get`, {
        count: 1,
        ackmode: 'ack_requeue_false',
        encoding: 'auto',
      }),
    );
  });
  await call('DELETE', `vhosts/${name}`);
  await call('DELETE', `users/${name}`);
}
