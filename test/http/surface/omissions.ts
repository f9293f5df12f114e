// What RabbitMQ 4.3's management API has and Keyway leaves out, each with the reason.

/** Each pattern matches `METHOD ROUTE`. */
// prettier-ignore
export const OMITTED_ROUTES = [
  [/^GET (config\/effective|nodes\/{node}\/memory\/ets)/, "It describes Erlang's runtime."],
  [/ login$/, "It serves the login form of RabbitMQ's own console. Keyway's is POST /api/keyway/login."],
  [/^DELETE (reset|auth\/attempts)/, 'Counters only rise, so that no rate is ever wrong, and there is no statistics database to reset.'],
  [/^GET auth\/attempts\/{node}\/source$/, 'RabbitMQ fills it only when configured to. The audit trail has the address of each login.'],
  [/^POST queues\/.*\/actions$/, 'RabbitMQ 4 refuses every action: they were for mirrored queues.'],
  [/ queues\/quorum\/.*replicas/, 'NATS places the three replicas of a journal, which many queues share.'],
  [/^GET users\/guest\/queues$/, 'A queue does not record who declared it. The audit trail does.'],
  [/^GET shovels\/.*\/restart$|^DELETE federation-links(?!\/vhost\/)/, "It exists only because one of RabbitMQ's handlers serves several paths."],
];

/** Each pattern matches `ROUTE FIELD:TYPE`. */
// prettier-ignore
export const OMITTED_FIELDS = [
  [/[ .](garbage_collection|reductions\w*|gc_\w+|context_switches\w*|applications|cluster_links|net_ticktime|metrics_gc_queue_length|cowboy_opts|ssl_opts|socket_opts):/, "It describes Erlang's runtime."],
  [/ memory\.\w+:/, "V8 does not say which part of the broker an object belongs to, so the breakdown has only the parts that V8 measures."],
  [/ (ra_open_file_metrics|open_files|cached_segments|pending_raft_commands|segments|storage_version|Last_Applied|Machine_Version|Snapshot_Index|Term):/, "It describes RabbitMQ's Raft or its files. Keyway's queues share journals."],
  [/^nodes\S* (io_|mnesia_|msg_store_|queue_index_)/, 'RabbitMQ 4 always gives 0. keyway_sync_duration_seconds measures the disk.'],
  [/^nodes\S* (mem_used|disk_free|fd_used|proc_used|sockets_used)_details:/, "A node's gauges are read at each request, and not sampled."],
  [/^nodes\S* (auth_mechanisms|config_files):/, 'The mechanisms depend on the listener and the client, and settings come from flags and variables too.'],
  [/^overview (message_stats\.disk_(reads|writes)|sample_retention_policies)/, 'Disk traffic is not counted by message, and history has its own route.'],
  [/ exchange_types\.internal_purpose:/, "Federation's internal type is not listed."],
  [/^(extensions|deprecated-features) /, "The list is empty: there are no scripts for RabbitMQ's console, and no deprecated features."],
  [/^queues\S* (memory|\w+_ram):/, 'Queues share one cache.'],
  [/^queues\S* (messages_by_priority|messages_active_priorities|messages_ready_returned|publishers):/, 'It is not counted.'],
  [/^queues\S* (internal_owner|totals|type_specific):/, "It is a detail of RabbitMQ's own records, and false or null for a client's queue."],
  [/ (incoming|outgoing|deliveries|publishes):array$/, 'RabbitMQ fills it only in its detailed mode of rates, and `rates_mode` is `basic`.'],
  [/channels\S* (message_stats|idle_since):/, 'Messages are counted by queue, exchange and virtual host, to keep the path of a message short.'],
  [/connections\S* (recv_cnt|send_cnt|send_pend):/, "Bytes are counted, and not the runtime's reads and writes."],
  [/connections\S* ssl_(hash|key_exchange):/, '`ssl_cipher` names the whole suite.'],
  [/ (ssl_\w+|peer_cert_\w+|\w+_details\.peer_port):string$/, "RabbitMQ writes a missing value as text in a few answers, where Keyway's is null or is known."],
  [/\/sessions (remote_outgoing_window|outgoing_links\.(consumer_timeout|filter)):/, "The session does not keep it. A consumer's `arguments` have its filters."],
  [/^exchanges\S* user_who_performed_action:/, 'An exchange does not record who declared it. The audit trail does.'],
  [/^(definitions|all-configuration)\S* (queues\.type|(vhosts\.)?limits|explanation):/, "An export says it once: a type is in the queue's arguments, and limits are parameters."],
  [/^definitions\/{vhost} (description|metadata):|vhosts\.metadata\.default_queue_type:/, "A virtual host's settings are in the export of the whole broker, and only if they were set."],
  [/ original_(cluster|vhost)_name:/, 'Equal definitions give equal exports, wherever they are from.'],
  [/ (global_parameters\.)?value:array$/, 'RabbitMQ makes the global parameter `cluster_tags` by itself.'],
  [/node-is-quorum-critical reason:/, 'Only a check that fails gives a reason.'],
  [/^shovels\S* remaining\w*:/, '`pending` and `backlog` say what a shovel has left to move.'],
  [/^federation-links\S* local_(channel|connection):/, "A link's own fields have its state and its counts."],
];
