// What becomes of each key that no setting stands for. The first row that matches holds.
import type { Settings } from '../settings.ts';
import type { Translation } from './translation.ts';

interface Row {
  /** Each pattern matches a key, and the keys under that key. `*` stands for any letters within one part. */
  readonly keys: string;
  /** The values that say what Keyway does anyway. */
  readonly usual?: RegExp;
  readonly reason: string;
  /** Whether any other value stops the start: always, or unless this setting is given. */
  readonly stops?: true | keyof Settings;
}

const FALSE = /^(false|off|none)$/i;
const TRUE = /^(true|on)$/i;
const tls = (names: string): string => names.replaceAll(/\S+/g, 'ssl_options.$& *.ssl.$&');

export const ROWS: readonly Row[] = [
  {
    keys: 'rabbitmq_ssl_certfile rabbitmq_management_ssl_certfile',
    stops: 'tlsCert',
    reason: 'set tls-cert and tls-key, or listeners.ssl and ssl_options in rabbitmq.conf',
  },
  { keys: 'rabbitmq_mnesia_*', reason: 'the data is in data-dir' },
  {
    keys: 'rabbitmq_nodename rabbitmq_erlang_cookie rabbitmq_use_longname rabbitmq_dist_port',
    reason: 'Keyway has no Erlang node',
  },
  { keys: 'rabbitmq_*', reason: 'Keyway does not read this variable' },
  {
    keys: 'erlang.-conf* erlang.-args_file',
    stops: true,
    reason: 'Keyway would miss the settings in that file. Name it with RABBITMQ_CONFIG_FILE',
  },

  {
    keys: tls('verify'),
    usual: /^verify_none$/i,
    reason: 'a certificate is checked only where it is required or is a login',
  },
  { keys: tls('cacertfile'), reason: 'clients are sent only the chain in the certfile' },
  { keys: tls('crl_check'), usual: FALSE, stops: true, reason: 'Keyway reads no revocation lists' },
  {
    keys: `${tls('verify_fun')} mqtt.ssl_cert_client_id_from`,
    stops: true,
    reason: 'Keyway lacks this check of certificates',
  },
  { keys: tls('ciphers'), stops: true, reason: 'set the ciphers with NODE_OPTIONS=--tls-cipher-list=...' },
  { keys: tls('password'), stops: true, reason: 'Keyway needs a key with no passphrase' },
  {
    keys: 'ssl_options *.ssl ssl_allow_poodle_attack ssl_cert_login_san_*',
    reason: "Keyway uses Node's defaults for TLS",
  },

  {
    keys: 'proxy_protocol *.proxy_protocol',
    usual: FALSE,
    stops: 'proxyProtocol',
    reason: 'set proxy-protocol to the addresses of the proxies',
  },
  {
    keys: 'definitions.import_backend',
    usual: /^(local_filesystem|local|rabbit_definitions_import_local_filesystem)$/i,
    stops: true,
    reason: 'Keyway imports only local files at a start',
  },
  {
    keys: 'default_users default_policies default_limits',
    stops: true,
    reason: 'Keyway adds nothing to a new virtual host. Put the users, policies and limits in definitions',
  },
  { keys: 'credential_validator', stops: true, reason: 'Keyway has no rules for new passwords' },
  {
    keys: 'message_interceptors *.message_interceptors',
    stops: true,
    reason: 'Keyway adds no such headers to messages',
  },
  { keys: 'queue_types exchange_types', usual: TRUE, stops: true, reason: 'Keyway cannot turn a type off' },
  {
    keys: 'prevent_startup_if_node_was_reset management.restrictions management.disable_basic_auth',
    usual: FALSE,
    stops: true,
    reason: 'Keyway lacks this restriction',
  },
  {
    keys: 'management.oauth_disable_basic_auth',
    usual: FALSE,
    reason: 'the console takes passwords beside single sign-on',
  },
  {
    keys: 'auth_oauth2.verify_aud auth_oauth2.require_exp',
    usual: TRUE,
    reason: 'a token must always have an audience and an expiry',
  },
  {
    keys: 'auth_oauth2.https auth_oauth2.*_endpoint',
    reason: "the provider's endpoints are discovered, and its certificate is always checked",
  },
  {
    keys: 'auth_oauth2',
    stops: true,
    reason: 'Keyway takes one provider, with the keys that its issuer publishes',
  },
  { keys: 'http_dispatch.auth_backends', stops: true, reason: 'every port has the same ways to log in' },
  { keys: 'trust_store', stops: true, reason: 'Keyway trusts authorities, not single certificates' },
  { keys: 'auth_ldap auth_http auth_cache', reason: 'Keyway does not use these settings of the backend' },
  {
    keys: 'anonymous_login_* *.allow_anonymous *.default_user *.default_pass stomp.implicit_connect',
    reason: 'a client with no credentials counts as guest, and is admitted from loopback only',
  },
  {
    keys: 'password_hashing_module',
    reason: "new passwords are hashed with scrypt, and an imported hash's algorithm is recognised",
  },

  {
    keys: 'mqtt.vhost stomp.default_vhost',
    usual: /^\/$/,
    stops: true,
    reason: "a client that names no virtual host is in '/'",
  },
  {
    keys: 'mqtt.exchange stomp.default_topic_exchange',
    usual: /^amq\.topic$/,
    stops: true,
    reason: 'topics are always routed by amq.topic',
  },
  {
    keys: 'mqtt.durable_queue_type',
    usual: /^quorum$/i,
    reason: "a lasting session's queue is always a quorum queue",
  },
  {
    keys: 'stomp.default_nack_requeue',
    usual: TRUE,
    stops: true,
    reason: 'a NACK requeues unless it has requeue:false',
  },
  { keys: '*.ws_path', usual: /^\/ws$/, reason: 'WebSockets are served at /ws' },
  {
    keys: '*.allow_origins',
    usual: /^\*$/,
    stops: true,
    reason: 'a page on any site may open a WebSocket, and must then log in',
  },
  { keys: 'event_exchange.vhost', usual: /^\/$/, reason: "events are published in '/'" },
  {
    keys: 'management.path_prefix prometheus.path',
    reason: 'the paths of the API and of the metrics are fixed',
  },
  { keys: 'prometheus.return_per_object_metrics', usual: FALSE, reason: 'scrape /metrics/per-object' },
  { keys: 'management.cors', reason: 'a page on another site may not use the API' },

  {
    keys: 'log.console',
    usual: /^(true|on|stdout)$/i,
    reason: 'Keyway logs lines of JSON to standard output',
  },
  {
    keys: 'log log_levels management.http_log_dir http_dispatch.access_log_dir',
    usual: FALSE,
    reason: 'Keyway logs lines of JSON to standard output, at one level',
  },
  {
    keys: `channel_max* max_channels_per_connection *frame_max consumer_max_per_channel channel_tx_message_max session_max_per_connection
      link_max_per_session max_connections connection_max ranch_connection_max vhost_max cluster_*_limit runtime_parameters *handshake_timeout`,
    reason: "Keyway's own limits hold, and those of each user and virtual host",
  },
  { keys: 'deprecated_features', reason: 'Keyway has no switches for features' },
  {
    keys: `cluster_partition_handling cluster_keepalive_interval net_ticktime distribution queue_*_locator mirroring_* raft quorum_queue
      metadata_store mnesia_* cluster_tags node_tags consumer_disconnected_timeout`,
    reason: "Keyway's cluster replicates through NATS, and has no such setting",
  },
  {
    keys: `erlang num_*acceptors tcp_listen_options socket_writer reverse_dns_lookups listeners.startup_delay default_worker_pool_size
      delegate_count vm_memory_* memory_monitor_interval collect_statistics* hipe_compile background_gc_* sysmon_handler vhost_restart_strategy
      message_store_* msg_store_* queue_index_* lazy_queue_* credit_flow_* classic_queue channel_interceptor motd_file product`,
    reason: "it tunes Erlang or RabbitMQ's own storage",
  },
  {
    keys: 'aws tracing definitions management management_agent prometheus stream mqtt stomp web_mqtt web_stomp shovel federation event_exchange amqp1_0 amqp_client amqp10_client',
    reason: 'Keyway has no such setting',
  },
];

export function judgeOtherKeys(translation: Translation): void {
  const entries = translation.takeRest();
  const patterns = entries.length === 0 ? [] : ROWS.map(({ keys }) => patternOf(keys));
  for (const entry of entries) {
    const row = ROWS.find((_, index) => patterns[index].test(entry.key));
    // RabbitMQ too refuses a key that it does not know, which may be a misspelt restriction.
    if (row === undefined) translation.refuse(entry, 'this key is not known');
    else if (row.usual?.test(entry.value)) continue;
    else if (row.stops === undefined) translation.ignore(entry, row.reason);
    else if (row.stops === true || translation.given[row.stops] === undefined)
      translation.refuse(entry, row.reason);
    else translation.ignore(entry, "Keyway's own setting overrides it");
  }
}

function patternOf(keys: string): RegExp {
  const choices = keys.replaceAll('.', '\\.').replaceAll('*', '[^.]*').replaceAll(/\s+/g, '|');
  return new RegExp(`^(${choices})(\\.|$)`, 'i');
}
