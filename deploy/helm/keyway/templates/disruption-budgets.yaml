{{- if .Values.cluster.enabled }}
{{- range list "node" "nats" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "keyway.name" $ }}-{{ . }}
  labels: {{- include "keyway.labels" (list $ .) | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "keyway.labels" (list $ .) | nindent 6 }}
{{- end }}
{{- end }}
