# Prometheus alert rules for Keyway. They work on /metrics, and name the queue on /metrics/per-object.
# Their thresholds are starting points, and each description says what to do.
groups:
  - name: keyway
    rules:
      - alert: KeywayDown
        expr: up{job="keyway"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: '{{ $labels.instance }} does not answer scrapes'
          description: "Read the broker's log: it stops if its storage fails."

      - alert: KeywayNodeDown
        expr: keyway_nodes_running < keyway_nodes
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: 'The cluster of {{ $labels.instance }} has a node that is down'
          description: 'Start the node again. `keyway doctor` names it, and counts the queues that are down with it.'

      - alert: KeywayNatsServerDown
        expr: keyway_nats_server_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: 'NATS server {{ $labels.server }} is down, or out of reach of {{ $labels.instance }}'
          description: 'Start the server again, and stop no other server meanwhile.'

      - alert: KeywayNatsServerUnverified
        expr: keyway_nats_server_verified == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: 'Nothing is confirmed, since NATS server {{ $labels.server }} is not known to sync every write'
          description: '`keyway doctor` says what to change. Stopping that server also ends the alert.'

      - alert: KeywayMajorityLost
        expr: keyway_journals_lacking_majority > 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: '{{ $value }} journals cannot be written, since most of their replicas are offline'
          description: 'Start the NATS servers, or mend the routes between them.'

      - alert: KeywayReplicaOffline
        expr: keyway_journals_lacking_replica > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: '{{ $value }} journals have a replica that is offline or behind'
          description: "Read that NATS server's log."

      - alert: KeywayNatsFilling
        expr: predict_linear(keyway_nats_space_available_bytes[1h], 4 * 3600) < keyway_nats_space_available_limit_bytes
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: 'At this rate the NATS servers of {{ $labels.instance }} reach their limit within four hours'
          description: 'Find the backlog, or raise `max_file_store`.'

      - alert: KeywayPublishersBlocked
        expr: keyway_alarm == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: '{{ $labels.instance }} has blocked its publishers, for want of {{ $labels.resource }}'
          description: 'Free disk or memory; consumers still run, so draining queues helps. For `cluster` or `nats`, ask `keyway doctor`.'

      - alert: KeywayDiskFilling
        expr: predict_linear(rabbitmq_disk_space_available_bytes[1h], 4 * 3600) < rabbitmq_disk_space_available_limit_bytes
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: 'At this rate the disk of {{ $labels.instance }} reaches its limit within four hours'
          description: 'Find the backlog, or the stream that has no retention.'

      - alert: KeywayMemoryHigh
        expr: rabbitmq_process_resident_memory_bytes / rabbitmq_resident_memory_limit_bytes > 0.85
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its memory limit'
          description: "Raise `--memory-limit`, or lower consumers' prefetch."

      - alert: KeywayDescriptorsLow
        expr: rabbitmq_process_open_fds / rabbitmq_process_max_fds > 0.8
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its file descriptors'
          description: 'Raise the limit, or find the client that leaks connections.'

      - alert: KeywaySlowSyncs
        expr: histogram_quantile(0.99, rate(keyway_sync_duration_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: 'One sync in a hundred on {{ $labels.instance }} takes over {{ $value | humanizeDuration }}'
          description: 'Look at the disk, and at what else writes to it.'

      - alert: KeywayOldMessages
        expr: keyway_oldest_message_age_seconds > 900
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: 'A message has waited {{ $value | humanizeDuration }} in {{ or $labels.queue "a queue" }}'
          description: '`keyway lag` names the queue and the subscription.'

      - alert: KeywayLagGrowing
        expr: keyway_lag_messages > 10000 and deriv(keyway_lag_messages[15m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: 'Consumers of {{ or $labels.queue "some queues" }} are {{ $value | humanize }} messages behind, and losing ground'
          description: 'Add consumers.'

      - alert: KeywayMessagesMissed
        expr: delta(keyway_missed_messages[10m]) > 0
        labels: { severity: critical }
        annotations:
          summary: 'Retention took messages of {{ or $labels.queue "a stream" }} that a subscription had not acked'
          description: 'Lengthen retention, or speed up its consumers.'

      - alert: KeywayMessagesDropped
        expr: increase(keyway_messages_dropped_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: 'Queues on {{ $labels.instance }} are dropping messages ({{ $labels.reason }})'
          description: 'Add a dead-letter exchange, or leave out the reasons that you intend.'

      - alert: KeywayMessagesRefused
        expr: increase(keyway_messages_refused_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: 'A full queue on {{ $labels.instance }} is turning messages away'
          description: 'Drain it, raise its limit, or start its node.'

      - alert: KeywayMessagesHeld
        expr: delta(keyway_held_unexpected_messages{reason=~"unroutable|poison"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: 'Messages are being held as {{ $labels.reason }} in vhost {{ $labels.vhost }}'
          description: '`keyway held list` and `held show`, then replay or drop them.'

      - alert: KeywayHeldEvicted
        expr: increase(keyway_held_unexpected_evicted_total{reason="unroutable"}[10m]) > 0
        labels: { severity: critical }
        annotations:
          summary: 'Messages that reached no queue in vhost {{ $labels.vhost }} were evicted, and are lost'
          description: 'Replay the rest, or raise `--hold-limit` and `--hold-age`.'

      - alert: KeywayNarrowedTooEarly
        expr: keyway_findings{kind="missed"} > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: 'A narrowed queue in vhost {{ $labels.vhost }} has gone quiet, or misses untagged messages'
          description: '`keyway doctor` gives the `rebind --undo --dry-run` that shows what it missed.'

      - alert: KeywayContractBreached
        expr: increase(keyway_contract_breaches_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: 'Keys outside its contract are being sent to exchange {{ $labels.exchange }}'
          description: '`keyway traffic EXCHANGE` names the producer.'

      - alert: KeywayArchiveFailing
        expr: keyway_archive_up == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: 'The archive fails on {{ $labels.instance }}, so its streams stay local and their history may be unreadable'
          description: '`keyway doctor` gives the cause. Mend it before the disk fills.'

      - alert: KeywayArchiveDamaged
        expr: keyway_archive_damaged_objects > 0
        labels: { severity: critical }
        annotations:
          summary: '{{ $labels.instance }} has found {{ $value }} archived objects missing or damaged'
          description: '`keyway doctor` names the object and its stream.'

      - alert: KeywayArchiveBehind
        expr: keyway_findings{kind="archive-behind"} > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: 'Uploads to the archive are falling behind in vhost {{ $labels.vhost }}'
          description: 'Look at the store, and at the network to it.'

      - alert: KeywayCertificate
        expr: max by (instance) (keyway_findings{kind="certificate"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: 'A certificate of {{ $labels.instance }} is near its end, or its renewal cannot be used: see keyway doctor'
          description: 'Renew the certificate, or mend the file that `keyway doctor` names.'

      - alert: KeywayLinkDown
        expr: keyway_link_up == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: 'The {{ $labels.kind }} link {{ $labels.name }} in vhost {{ $labels.vhost }} is down or blocked'
          description: '`keyway doctor` gives the reason.'

      - alert: KeywayFindings
        expr: keyway_findings{kind!~"alarm|missed|contract"} > 0
        for: 1h
        labels: { severity: info }
        annotations:
          summary: 'The doctor has {{ $value }} findings of kind {{ $labels.kind }} in vhost {{ $labels.vhost }}'
          description: 'Run the fix that `keyway doctor` gives.'
