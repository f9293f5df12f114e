# Prometheus alert rules for Keyway. They work on /metrics, and name the queue on /metrics/per-object.
# docs/guides/monitoring.md says what to do about each.
groups:
  - name: keyway
    rules:
      - alert: KeywayDown
        expr: up{job="keyway"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: '{{ $labels.instance }} does not answer scrapes'

      - alert: KeywayNodeDown
        expr: keyway_nodes_running < keyway_nodes
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: 'The cluster of {{ $labels.instance }} has a node that is down'

      - alert: KeywayNatsServerDown
        expr: keyway_nats_server_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: 'NATS server {{ $labels.server }} is down, or out of reach of {{ $labels.instance }}'

      - alert: KeywayNatsServerUnverified
        expr: keyway_nats_server_verified == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: 'Nothing is confirmed, since NATS server {{ $labels.server }} is not known to sync every write'

      - alert: KeywayMajorityLost
        expr: keyway_journals_lacking_majority > 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: '{{ $value }} journals cannot be written, since most of their replicas are offline'

      - alert: KeywayReplicaOffline
        expr: keyway_journals_lacking_replica > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: '{{ $value }} journals have a replica that is offline or behind'

      - alert: KeywayNatsFilling
        expr: predict_linear(keyway_nats_space_available_bytes[1h], 4 * 3600) < keyway_nats_space_available_limit_bytes
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: 'At this rate the NATS servers of {{ $labels.instance }} reach their limit within four hours'

      - alert: KeywayPublishersBlocked
        expr: keyway_alarm == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: '{{ $labels.instance }} has blocked its publishers, for want of {{ $labels.resource }}'

      - alert: KeywayDiskFilling
        expr: predict_linear(rabbitmq_disk_space_available_bytes[1h], 4 * 3600) < rabbitmq_disk_space_available_limit_bytes
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: 'At this rate the disk of {{ $labels.instance }} reaches its limit within four hours'

      - alert: KeywayMemoryHigh
        expr: rabbitmq_process_resident_memory_bytes / rabbitmq_resident_memory_limit_bytes > 0.85
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its memory limit'

      - alert: KeywayDescriptorsLow
        expr: rabbitmq_process_open_fds / rabbitmq_process_max_fds > 0.8
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its file descriptors'

      - alert: KeywaySlowSyncs
        expr: histogram_quantile(0.99, rate(keyway_sync_duration_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: 'One sync in a hundred on {{ $labels.instance }} takes over {{ $value | humanizeDuration }}'

      - alert: KeywayOldMessages
        expr: keyway_oldest_message_age_seconds > 900
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: 'A message has waited {{ $value | humanizeDuration }} in {{ or $labels.queue "a queue" }}'

      - alert: KeywayLagGrowing
        expr: keyway_lag_messages > 10000 and deriv(keyway_lag_messages[15m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: 'Consumers of {{ or $labels.queue "some queues" }} are {{ $value | humanize }} messages behind, and losing ground'

      - alert: KeywayMessagesMissed
        expr: delta(keyway_missed_messages[10m]) > 0
        labels: { severity: critical }
        annotations:
          summary: 'Retention took messages of {{ or $labels.queue "a stream" }} that a subscription had not acked'

      - alert: KeywayMessagesDropped
        expr: increase(keyway_messages_dropped_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: 'Queues on {{ $labels.instance }} are dropping messages ({{ $labels.reason }})'

      - alert: KeywayMessagesRefused
        expr: increase(keyway_messages_refused_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: 'A full queue on {{ $labels.instance }} is turning messages away'

      - alert: KeywayMessagesHeld
        expr: delta(keyway_held_unexpected_messages{reason=~"unroutable|poison"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: 'Messages are being held as {{ $labels.reason }} in vhost {{ $labels.vhost }}'

      - alert: KeywayHeldEvicted
        expr: increase(keyway_held_unexpected_evicted_total{reason="unroutable"}[10m]) > 0
        labels: { severity: critical }
        annotations:
          summary: 'Messages that reached no queue in vhost {{ $labels.vhost }} were evicted, and are lost'

      - alert: KeywayNarrowedTooEarly
        expr: keyway_findings{kind="missed"} > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: 'A narrowed queue in vhost {{ $labels.vhost }} has gone quiet, or misses untagged messages'

      - alert: KeywayContractBreached
        expr: increase(keyway_contract_breaches_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: 'Keys outside its contract are being sent to exchange {{ $labels.exchange }}'

      - alert: KeywayArchiveFailing
        expr: keyway_archive_up == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: 'The archive fails on {{ $labels.instance }}, so its streams stay local and their history may be unreadable'

      - alert: KeywayArchiveDamaged
        expr: keyway_archive_damaged_objects > 0
        labels: { severity: critical }
        annotations:
          summary: '{{ $labels.instance }} has found {{ $value }} archived objects missing or damaged'

      - alert: KeywayArchiveBehind
        expr: keyway_findings{kind="archive-behind"} > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: 'Uploads to the archive are falling behind in vhost {{ $labels.vhost }}'

      - alert: KeywayCertificate
        expr: max by (instance) (keyway_findings{kind="certificate"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: 'A certificate of {{ $labels.instance }} is near its end, or its renewal cannot be used: see keyway doctor'

      - alert: KeywayLinkDown
        expr: keyway_link_up == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: 'The {{ $labels.kind }} link {{ $labels.name }} in vhost {{ $labels.vhost }} is down or blocked'

      - alert: KeywayFindings
        expr: keyway_findings{kind!~"alarm|missed|contract"} > 0
        for: 1h
        labels: { severity: info }
        annotations:
          summary: 'The doctor has {{ $value }} findings of kind {{ $labels.kind }} in vhost {{ $labels.vhost }}'
