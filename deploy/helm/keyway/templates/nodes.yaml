{{- $name := include "keyway.name" . }}
{{- $labels := include "keyway.labels" (list . "node") }}
{{- $isCluster := .Values.cluster.enabled }}
{{- $socket := "/tmp/keyway.sock" }}
{{- $curl := printf "curl, --fail, --silent, --show-error, --unix-socket, %s" $socket }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  serviceName: {{ $name }}-nodes
  replicas: {{ $isCluster | ternary 3 1 }}
  # After an outage, no node is ready until a majority has started.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations:
        checksum/settings: {{ toToml .Values.settings | sha256sum | quote }}
    spec:
      {{- include "keyway.podSpec" (list . "node") | nindent 6 }}
      terminationGracePeriodSeconds: {{ $isCluster | ternary 360 60 }}
      containers:
        - name: keyway
          image: {{ printf "%s:%s" (required "set image.repository" .Values.image.repository) (.Values.image.tag | default .Chart.AppVersion) | quote }}
          command: [keyway, serve, --config, /etc/keyway/keyway.toml]
          {{- include "keyway.containerSecurity" . | nindent 10 }}
          resources: {{ toJson .Values.resources }}
          ports:
            {{- range $protocol, $port := .Values.ports }}
            - { name: {{ $protocol }}, containerPort: {{ $port }} }
            {{- end }}
          env:
            # The socket takes no login, and every container of a pod shares the image's usual place for it, /dev/shm.
            - { name: KEYWAY_CONTROL_SOCKET, value: {{ $socket }} }
            - { name: KEYWAY_ADMIN_USER, value: {{ quote .Values.auth.user }} }
            - name: KEYWAY_ADMIN_PASSWORD
              valueFrom:
                secretKeyRef: { name: {{ include "keyway.secret" . | quote }}, key: admin-password }
            {{- range $protocol, $port := merge (dict) .Values.ports (dict "amqp" "off" "pulsar" "off" "http" "off") }}
            - { name: KEYWAY_{{ $protocol | upper | replace "-" "_" }}_PORT, value: {{ quote $port }} }
            {{- end }}
            {{- if .Values.definitionsSecret }}
            - { name: KEYWAY_DEFINITIONS, value: /etc/keyway-definitions/definitions.json }
            {{- end }}
            {{- if .Values.tlsSecret }}
            - { name: KEYWAY_TLS_CERT, value: /etc/keyway-tls/tls.crt }
            - { name: KEYWAY_TLS_KEY, value: /etc/keyway-tls/tls.key }
            {{- end }}
            {{- if $isCluster }}
            - name: KEYWAY_NODE
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            - { name: KEYWAY_ADVERTISED_HOST, value: '$(KEYWAY_NODE).{{ $name }}-nodes.{{ .Release.Namespace }}.svc' }
            {{- include "keyway.natsPassword" . | nindent 12 }}
            - { name: KEYWAY_NATS, value: {{ include "keyway.natsUrls" (list . "nats://keyway:$(NATS_PASSWORD)@" ":4222") | quote }} }
            - { name: KEYWAY_NATS_MONITOR, value: {{ include "keyway.natsUrls" (list . "http://" ":8222") | quote }} }
            {{- end }}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          # An alarm does not fail this check, since the consumers that clear the alarm must be able to connect.
          readinessProbe:
            exec:
              command: [{{ $curl }}, 'http://localhost/api/health/checks/is-in-service']
            periodSeconds: 5
            timeoutSeconds: 5
          {{- if $isCluster }}
          # There is no liveness probe: a node closes its ports while it waits to join, and a restart would not help.
          lifecycle:
            preStop:
              exec:
                command: [keyway, await_online_quorum_plus_one, --timeout, '300']
          {{- else }}
          # The ports open only after recovery, which is given an hour.
          startupProbe:
            exec:
              command: [{{ $curl }}, 'http://localhost/healthz']
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 1800
          livenessProbe:
            exec:
              command: [{{ $curl }}, 'http://localhost/healthz']
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          {{- end }}
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: tmp, mountPath: /tmp }
            - { name: settings, mountPath: /etc/keyway }
            {{- if .Values.definitionsSecret }}
            - { name: definitions, mountPath: /etc/keyway-definitions }
            {{- end }}
            {{- if .Values.tlsSecret }}
            - { name: tls, mountPath: /etc/keyway-tls }
            {{- end }}
      volumes:
        - { name: tmp, emptyDir: {} }
        - { name: settings, configMap: { name: {{ $name }} } }
        {{- with .Values.definitionsSecret }}
        - { name: definitions, secret: { secretName: {{ quote . }} } }
        {{- end }}
        {{- with .Values.tlsSecret }}
        - { name: tls, secret: { secretName: {{ quote . }} } }
        {{- end }}
  {{- include "keyway.claim" .Values.storage | nindent 2 }}
