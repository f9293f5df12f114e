# Three nodes and three NATS servers on one host, for trying a cluster out:
#
#   KEYWAY_ADMIN_PASSWORD=... docker compose up --build
#
# The user is admin. Only the nodes' ports are published, and only on loopback; NATS here takes no credentials.
name: keyway

x-nats: &nats
  image: nats:2.15.3
  command: [--config, /etc/keyway-nats.conf]
  configs:
    - { source: nats, target: /etc/keyway-nats.conf }
  restart: unless-stopped

x-node: &node
  build: .
  # So that the nodes are stopped first, and can finish their writes.
  depends_on: [nats-a, nats-b, nats-c]
  stop_grace_period: 30s
  restart: unless-stopped

x-settings: &settings
  KEYWAY_ADMIN_USER: admin
  KEYWAY_ADMIN_PASSWORD: ${KEYWAY_ADMIN_PASSWORD:?choose a password for the user admin}
  KEYWAY_NATS_MONITOR: http://nats-a:8222,http://nats-b:8222,http://nats-c:8222
  # Pulsar's lookups name this host and a node's own port, so each node has the same port inside and outside.
  # For Pulsar clients in other containers, give each node its service's name instead.
  KEYWAY_ADVERTISED_HOST: 127.0.0.1

services:
  nats-a:
    <<: *nats
    environment: { SERVER_NAME: a }
    volumes: ['nats-a:/data']
  nats-b:
    <<: *nats
    environment: { SERVER_NAME: b }
    volumes: ['nats-b:/data']
  nats-c:
    <<: *nats
    environment: { SERVER_NAME: c }
    volumes: ['nats-c:/data']

  keyway-a:
    <<: *node
    environment:
      <<: *settings
      KEYWAY_NODE: a
      KEYWAY_NATS: nats://nats-a:4222,nats://nats-b:4222,nats://nats-c:4222
      KEYWAY_PULSAR_PORT: 6650
    ports: ['127.0.0.1:5672:5672', '127.0.0.1:6650:6650', '127.0.0.1:15672:15672']
    volumes: ['keyway-a:/data']

  keyway-b:
    <<: *node
    environment:
      <<: *settings
      KEYWAY_NODE: b
      KEYWAY_NATS: nats://nats-b:4222,nats://nats-a:4222,nats://nats-c:4222
      KEYWAY_PULSAR_PORT: 6651
    ports: ['127.0.0.1:5673:5672', '127.0.0.1:6651:6651', '127.0.0.1:15673:15672']
    volumes: ['keyway-b:/data']

  keyway-c:
    <<: *node
    environment:
      <<: *settings
      KEYWAY_NODE: c
      KEYWAY_NATS: nats://nats-c:4222,nats://nats-a:4222,nats://nats-b:4222
      KEYWAY_PULSAR_PORT: 6652
    ports: ['127.0.0.1:5674:5672', '127.0.0.1:6652:6652', '127.0.0.1:15674:15672']
    volumes: ['keyway-c:/data']

configs:
  nats:
    content: |
      server_name: $$SERVER_NAME
      http_port: 8222
      jetstream { store_dir: /data, sync_interval: always }
      cluster {
        name: keyway
        port: 6222
        routes: [nats://nats-a:6222, nats://nats-b:6222, nats://nats-c:6222]
      }

volumes:
  nats-a:
  nats-b:
  nats-c:
  keyway-a:
  keyway-b:
  keyway-c:
