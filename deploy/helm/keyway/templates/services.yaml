{{- $labels := include "keyway.labels" (list . "node") }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "keyway.name" . }}
  labels: {{- $labels | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- $labels | nindent 4 }}
  ports:
    {{- range $name, $port := .Values.ports }}
    - { name: {{ $name }}, port: {{ $port }} }
    {{- end }}
---
# Gives each node the name by which Pulsar's lookups and stream clients reach it.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "keyway.name" . }}-nodes
  labels: {{- $labels | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- $labels | nindent 4 }}
