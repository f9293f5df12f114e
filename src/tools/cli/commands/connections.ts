import { route } from '../client/api.ts';
import type { ClientCommand } from '../client/command.ts';
import { printable } from '../client/output.ts';
import { listing } from './listing.ts';

// Keyway has no Erlang processes, so a name serves wherever rabbitmqctl has a process id.
export const CONNECTION_COMMANDS: ClientCommand[] = [
  listing({
    usage: 'list_connections',
    summary: 'connections, in every vhost',
    route: () => '/connections',
    columns: 'user peer_host peer_port state',
    others: `name pid vhost host port protocol channels channel_max frame_max timeout auth_mechanism client_properties
      connected_at recv_oct send_oct recv_cnt send_cnt send_pend ssl ssl_protocol ssl_cipher ssl_hash
      ssl_key_exchange peer_cert_subject peer_cert_issuer peer_cert_validity peer_cert_serial_number container_id`,
    sources: { pid: 'name' },
  }),
  listing({
    usage: 'list_channels',
    summary: 'channels, in every vhost',
    route: () => '/channels',
    columns: 'pid user consumer_count messages_unacknowledged',
    others: `name number connection vhost confirm transactional prefetch_count global_prefetch_count
      messages_unconfirmed messages_uncommitted acks_uncommitted`,
    sources: { pid: 'name', connection: 'connection_details.name' },
  }),
  listing({
    usage: 'list_consumers',
    summary: 'consumers',
    route: (vhost) => route`/consumers/${vhost}`,
    columns: 'queue_name channel_pid consumer_tag ack_required prefetch_count active arguments',
    others: 'activity_status',
    sources: { queue_name: 'queue.name', channel_pid: 'channel_details.name' },
  }),
  {
    usage: 'close_connection <connection> [explanation]',
    summary: "close a connection, by the name that 'list_connections name' gives",
    async run({ api }, [connection, explanation = 'closed by an operator']) {
      // Node sends a header as Latin-1, and the broker decodes those bytes as UTF-8.
      const headers = { 'x-reason': Buffer.from(printable(explanation)).toString('latin1') };
      await api.call('DELETE', route`/connections/${connection}`, { headers });
      return `Closed connection '${connection}'.`;
    },
  },
];
