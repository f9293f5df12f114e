{{- if .Values.cluster.enabled }}
{{- $name := printf "%s-nats" (include "keyway.name" .) }}
{{- $labels := include "keyway.labels" (list . "nats") }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
data:
  nats.conf: |
    server_name: $SERVER_NAME
    http_port: 8222
    authorization { user: keyway, password: $PASSWORD }
    jetstream { store_dir: /data, sync_interval: always }
    cluster {
      name: keyway
      port: 6222
      no_advertise: true
      authorization { user: keyway, password: $PASSWORD }
      routes: $ROUTES
    }
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  clusterIP: None
  # A server becomes ready only after it has found the others by these names.
  publishNotReadyAddresses: true
  selector: {{- $labels | nindent 4 }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  serviceName: {{ $name }}
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "keyway.podSpec" (list . "nats") | nindent 6 }}
      terminationGracePeriodSeconds: 60
      containers:
        - name: nats
          image: {{ quote .Values.cluster.nats.image }}
          args: [--config, /etc/keyway-nats/nats.conf]
          {{- include "keyway.containerSecurity" . | nindent 10 }}
          resources: {{ toJson .Values.cluster.nats.resources }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            {{- include "keyway.natsPassword" . | nindent 12 }}
            # NATS parses a variable's value as it does its file, so text needs quotes.
            - { name: SERVER_NAME, value: '"$(POD_NAME)"' }
            - { name: PASSWORD, value: '"$(NATS_PASSWORD)"' }
            - { name: ROUTES, value: '[{{ include "keyway.natsUrls" (list . "\"nats://keyway:$(NATS_PASSWORD)@" ":6222\"") }}]' }
          # This fails until the server's replicas have caught up, which holds back a rolling update.
          readinessProbe:
            httpGet: { path: /healthz, port: 8222 }
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: settings, mountPath: /etc/keyway-nats }
      volumes:
        - { name: settings, configMap: { name: {{ $name }} } }
  {{- include "keyway.claim" .Values.cluster.nats.storage | nindent 2 }}
---
# Whoever can use NATS controls the cluster, and the monitoring port takes no login.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- $labels | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        {{- range list "node" "nats" }}
        - podSelector:
            matchLabels: {{- include "keyway.labels" (list $ .) | nindent 14 }}
        {{- end }}
{{- end }}
