image:
  # Required. No image is published: build the repository's Dockerfile, and push it to your registry.
  repository: ''
  # By default the chart's appVersion.
  tag: ''
  pullSecrets: []

auth:
  # The first administrator. After the first start, changing these changes no password.
  user: admin
  password: ''
  # For a cluster: a letter, and then at least 15 letters or digits.
  natsPassword: ''
  # In place of the two passwords: a Secret with the keys admin-password and, for a cluster, nats-password.
  existingSecret: ''

# The keys of keyway.toml, such as `default-queue-type: quorum`. The chart sets the ports and the cluster.
settings: {}
# A Secret with the key definitions.json, which is imported at each start.
definitionsSecret: ''
# A Secret of the type kubernetes.io/tls. Every port then speaks only TLS.
tlsSecret: ''
# More variables, in Kubernetes' own form.
env: []

# Each name is that of a setting without `-port`. Add `stream: 5552`, `mqtt: 1883`, or `metrics: 15692` for metrics with no login.
ports:
  amqp: 5672
  pulsar: 6650
  http: 15672
service:
  type: ClusterIP
  annotations: {}

storage:
  size: 10Gi
  className: ''
# Publishers are blocked at 60% of the limit on memory.
resources:
  requests: { cpu: 500m, memory: 1Gi }
  limits: { memory: 1Gi }
nodeSelector: {}
tolerations: []

cluster:
  # Three nodes and three NATS servers. Choose at the first install: a single node's data does not open in a cluster.
  enabled: false
  # Keeps the nodes on three machines, and the NATS servers too. Turn it off only for a trial.
  spread: true
  nats:
    image: nats:2.15.3
    storage:
      size: 20Gi
      className: ''
    resources:
      requests: { cpu: 500m, memory: 1Gi }
      limits: { memory: 2Gi }
