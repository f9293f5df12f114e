apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "keyway.name" . }}
  labels: {{- include "keyway.labels" (list . "node") | nindent 4 }}
data:
  keyway.toml: {{ toToml .Values.settings | quote }}
{{- if not .Values.auth.existingSecret }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "keyway.name" . }}
  labels: {{- include "keyway.labels" (list . "node") | nindent 4 }}
data:
  admin-password: {{ required "set auth.password, or auth.existingSecret" .Values.auth.password | b64enc | quote }}
  {{- if .Values.cluster.enabled }}
  nats-password: {{ required "set auth.natsPassword, or auth.existingSecret" .Values.auth.natsPassword | b64enc | quote }}
  {{- end }}
{{- end }}
