// Three nodes, each with its API and CLI.
import { clientOf as cliOf } from '../cli/fixture.ts';
import { clientOf, QUORUM } from '../http/management.ts';
import { connect, openChannel } from '../support/amqp.ts';
import { startCluster } from '../support/cluster.ts';

export async function openNodes(owner, options) {
  const { machines } = await startCluster(owner, options);
  return machines.map((machine) => wayInto(machine, owner));
}

export function wayInto(machine, owner) {
  const { httpUrl, amqpUrl } = machine;
  const request = (path, init) =>
    fetch(httpUrl.replace('guest:guest@', '') + path, {
      ...init,
      headers: { authorization: `Basic ${btoa('guest:guest')}`, ...init?.headers },
    });
  const api = clientOf({ url: httpUrl }, 'guest:guest');
  return {
    ...machine,
    api,
    request,
    as: (auth) => clientOf({ url: httpUrl }, auth),
    cli: cliOf(owner, httpUrl),
    channel: async (t, vhost = '/', options) =>
      openChannel(await connect(t, `${amqpUrl}/${encodeURIComponent(vhost)}`, options)),
    /** A call to Pulsar's admin routes. Gives the body, or else the status. */
    admin: async (method, path, body) => {
      const response = await request(`/admin/v2/${path}`, { method, body: JSON.stringify(body) });
      return response.status === 200 ? response.json() : response.status;
    },
    /** Declares a quorum queue that this node owns. */
    own: (vhost, queue, more) =>
      api.put(`/queues/${vhost}/${queue}`, {
        durable: true,
        arguments: { ...QUORUM.arguments, 'x-queue-leader-locator': 'client-local', ...more },
      }),
    findings: async (vhost) =>
      (await api.get(`/keyway/doctor/${vhost}`)).map(({ kind, subject }) => `${kind} ${subject}`),
  };
}

/** Runs a check through each node. */
export function throughEach(nodes, check) {
  return Promise.all(nodes.map(check));
}
