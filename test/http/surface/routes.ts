// The routes under /api of RabbitMQ 4.3, with its plugins for managing streams, shovels and federation.
// A `{name}` is filled in from the scene. `{queue}` and `{connection}` stand for one of each kind.
export const ROUTES = `
  overview version whoami cluster-name extensions config/effective login
  feature-flags feature-flags/{flag}/enable deprecated-features deprecated-features/used
  nodes nodes/{node} nodes/{node}?memory=true nodes/{node}/memory nodes/{node}/memory/relative
  nodes/{node}/memory/ets nodes/{node}/memory/ets/relative nodes/{node}/memory/ets/{absent} nodes/{node}/memory/ets/{absent}/relative
  reset reset/{node} rebalance/queues
  auth/attempts/{node} auth/attempts/{node}/source auth/hash_password/{absent}
  all-configuration definitions definitions/{vhost}
  parameters parameters/shovel parameters/shovel/{vhost} parameters/shovel/{vhost}/{shovel}
  global-parameters global-parameters/{parameter}
  policies policies/{vhost} policies/{vhost}/{policy}
  operator-policies operator-policies/{vhost} operator-policies/{vhost}/{policy}
  vhost-limits vhost-limits/{vhost} vhost-limits/{vhost}/max-queues
  user-limits user-limits/{user} user-limits/{user}/max-channels
  connections connections/{connection} connections/username/guest connections/{connection091}/channels
  connections/{connection10}/sessions channels channels/{channel} consumers consumers/{vhost}
  exchanges exchanges/{vhost} exchanges/{vhost}/{exchange} exchanges/{vhost}/{exchange}/publish
  exchanges/{vhost}/{exchange}/bindings/source exchanges/{vhost}/{inner}/bindings/destination
  queues queues?disable_stats=true&enable_queue_totals=true queues/detailed queues/{vhost} queues/{vhost}/{queue}
  queues/{vhost}/classic/bindings queues/{vhost}/classic/contents queues/{vhost}/classic/get queues/{vhost}/classic/actions
  queues/quorum/{vhost}/quorum/status queues/quorum/{vhost}/quorum/replicas/add queues/quorum/{vhost}/quorum/replicas/delete
  queues/quorum/replicas/on/{node}/grow queues/quorum/replicas/on/{node}/shrink
  bindings bindings/{vhost} bindings/{vhost}/e/{exchange}/q/classic bindings/{vhost}/e/{exchange}/q/classic/key
  vhosts vhosts/{vhost} vhosts/{vhost}/deletion/protection vhosts/{vhost}/start/{node}
  vhosts/{vhost}/permissions vhosts/{vhost}/topic-permissions vhosts/{vhost}/connections vhosts/{vhost}/channels
  users users/bulk-delete users/without-permissions users/{user} users/{user}/permissions users/{user}/topic-permissions
  users/guest/queues
  permissions permissions/{vhost}/{user}
  topic-permissions topic-permissions/{vhost}/{user} topic-permissions/{vhost}/{user}/{exchange}
  aliveness-test/{vhost} healthchecks/node healthchecks/node/{node}
  health/checks/alarms health/checks/local-alarms health/checks/virtual-hosts health/checks/is-in-service
  health/checks/metadata-store/initialized health/checks/metadata-store/initialized/with-data
  health/checks/certificate-expiration/1/days health/checks/port-listener/{port} health/checks/protocol-listener/amqp
  health/checks/quorum-queues-without-elected-leaders/all-vhosts
  health/checks/quorum-queues-without-elected-leaders/all-vhosts/pattern/quorum
  health/checks/quorum-queues-without-elected-leaders/vhost/{vhost}
  health/checks/quorum-queues-without-elected-leaders/vhost/{vhost}/pattern/quorum
  health/checks/node-is-quorum-critical health/checks/below-node-connection-limit
  health/checks/ready-to-serve-clients health/checks/reached-target-cluster-size
  stream/connections stream/connections/{vhost} stream/connections/{vhost}/{connectionStream}
  stream/connections/{vhost}/{connectionStream}/consumers stream/connections/{vhost}/{connectionStream}/publishers
  stream/consumers stream/consumers/{vhost} stream/publishers stream/publishers/{vhost} stream/publishers/{vhost}/stream
  stream/super-streams/{vhost}/{absent} stream/{vhost}/stream/tracking
  shovels shovels/{vhost} shovels/vhost/{vhost}/{shovel} shovels/vhost/{vhost}/{shovel}/restart
  federation-links federation-links/{vhost} federation-links/state/down federation-links/{vhost}/state/down
  federation-links/vhost/{vhost}/{absent}/{node}/restart
`
  .trim()
  .split(/\s+/);
