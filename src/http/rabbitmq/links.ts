// The status of shovels and of federation. They are stored but do not run, and their status says so.
import type { Json } from '../../message/field-table.ts';
import { type Api, monitoring } from './api.ts';
import { NODE } from './identity.ts';
import { rowsOf } from './listing.ts';
import { parametersOf } from './parameters.ts';

const REASON = 'Keyway stores this definition but does not run it';

type Settings = Partial<Record<string, Json>>;

export function addLinkRoutes(api: Api): void {
  const { routes, managed } = api;
  routes
    .get('/shovels/:vhost?', monitoring, (c) => {
      const shovels = parametersOf(managed.vhosts(c), 'shovel').map(({ vhost, name, value }) => ({
        name,
        vhost,
        node: NODE,
        type: 'dynamic',
        state: 'terminated',
        reason: REASON,
        ...describeEnd('src', value as Settings),
        ...describeEnd('dest', value as Settings),
      }));
      return api.list(c, rowsOf(shovels));
    })
    .get('/federation-links/:vhost?', monitoring, (c) => {
      const links = parametersOf(managed.vhosts(c), 'federation-upstream').map(({ vhost, name, value }) => ({
        id: name,
        upstream: name,
        vhost,
        node: NODE,
        type: (value as Settings).queue === undefined ? 'exchange' : 'queue',
        status: 'error',
        error: REASON,
        uri: withoutSecrets((value as Settings).uri),
      }));
      return api.list(c, rowsOf(links));
    });
}

function describeEnd(end: 'src' | 'dest', settings: Settings): object {
  return {
    [`${end}_uri`]: withoutSecrets(settings[`${end}-uri`]),
    [`${end}_protocol`]: settings[`${end}-protocol`] ?? 'amqp091',
    [`${end}_queue`]: settings[`${end}-queue`],
    [`${end}_exchange`]: settings[`${end}-exchange`],
    [`${end}_exchange_key`]: settings[`${end}-exchange-key`],
  };
}

/** The first of the URIs, without its credentials or its query, which can hold a key's password. */
function withoutSecrets(uris: Json | undefined): string {
  const uri = Array.isArray(uris) ? uris[0] : uris;
  return typeof uri === 'string' ? uri.replace(/\/\/.*@/s, '//').replace(/\?.*/s, '') : '';
}
