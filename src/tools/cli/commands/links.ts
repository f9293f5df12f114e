import type { FederationJson } from '../../../http/answers.ts';
import { route } from '../client/api.ts';
import type { ClientCommand } from '../client/command.ts';
import { listing } from './listing.ts';

const FIGURES = 'id vhost node user timestamp forwarded pending last_error_at';

export const LINK_COMMANDS: ClientCommand[] = [
  listing({
    usage: 'shovel_status',
    summary: "a vhost's shovels, with their state, rate and backlog",
    route: (vhost) => route`/shovels/${vhost}`,
    columns: 'name state src_uri dest_uri rate backlog last_error',
    others: `reason paused src_address src_queue src_exchange src_exchange_key dest_address dest_queue dest_exchange dest_exchange_key ${FIGURES}`,
  }),
  {
    usage: 'restart_shovel <name>',
    summary: 'make a shovel connect afresh',
    async run({ api, vhost }, [name]) {
      await api.delete(route`/shovels/vhost/${vhost}/${name}/restart`);
      return `Restarted shovel '${name}' in vhost '${vhost}'.`;
    },
  },
  {
    usage: 'delete_shovel <name>',
    summary: 'stop and delete a shovel',
    async run({ api, vhost }, [name]) {
      await api.delete(route`/shovels/vhost/${vhost}/${name}`);
      return `Deleted shovel '${name}' in vhost '${vhost}'.`;
    },
  },
  listing({
    usage: 'federation_status',
    summary: "a vhost's federation links, with their status, rate and backlog",
    route: (vhost) => route`/federation-links/${vhost}`,
    columns: 'id upstream exchange queue status uri rate backlog last_error',
    others: `type state error upstream_exchange upstream_queue ${FIGURES.replace('id ', '')}`,
  }),
  {
    usage: 'restart_federation_link <id>',
    summary: 'make a federation link connect afresh',
    async run({ api, vhost }, [id]) {
      const link = (await api.get<FederationJson[]>(route`/federation-links/${vhost}`)).find(
        (each) => each.id === id,
      );
      if (link === undefined)
        throw new Error(`vhost '${vhost}' has no federation link '${id}'; see federation_status`);
      await api.delete(route`/federation-links/vhost/${vhost}/${id}/${link.node}/restart`);
      return `Restarted federation link '${id}' in vhost '${vhost}'.`;
    },
  },
];
