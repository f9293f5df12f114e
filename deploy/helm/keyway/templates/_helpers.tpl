{{/* Short enough for the suffixes that a StatefulSet's pods and labels add. */}}
{{- define "keyway.name" -}}
{{ contains "keyway" .Release.Name | ternary .Release.Name (printf "%s-keyway" .Release.Name) | trunc 45 | trimSuffix "-" }}
{{- end }}

{{- define "keyway.secret" -}}
{{ .Values.auth.existingSecret | default (include "keyway.name" .) }}
{{- end }}

{{/* Takes a list: the root, and the component, which is `node` or `nats`. */}}
{{- define "keyway.labels" -}}
app.kubernetes.io/name: keyway
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes a list: the root, and what comes before and after each NATS server's host. */}}
{{- define "keyway.natsUrls" -}}
{{- $name := printf "%s-nats" (include "keyway.name" (first .)) }}
{{- range $index := until 3 }}
{{- if $index }},{{ end }}{{ index $ 1 }}{{ $name }}-{{ $index }}.{{ $name }}{{ index $ 2 }}
{{- end }}
{{- end }}

{{- define "keyway.natsPassword" -}}
- name: NATS_PASSWORD
  valueFrom:
    secretKeyRef: { name: {{ include "keyway.secret" . | quote }}, key: nats-password }
{{- end }}

{{/* What the pods of both components have. Takes the same list as `keyway.labels`. */}}
{{- define "keyway.podSpec" -}}
{{- $values := (first .).Values -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 1000
  runAsGroup: 1000
  fsGroup: 1000
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }
{{- with $values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
nodeSelector: {{ toJson $values.nodeSelector }}
tolerations: {{ toJson $values.tolerations }}
{{- if and $values.cluster.enabled $values.cluster.spread }}
affinity:
  podAntiAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      - topologyKey: kubernetes.io/hostname
        labelSelector:
          matchLabels: {{- include "keyway.labels" . | nindent 12 }}
{{- end }}
{{- end }}

{{- define "keyway.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end }}

{{/* Takes a `storage` value. */}}
{{- define "keyway.claim" -}}
volumeClaimTemplates:
  - metadata: { name: data }
    spec:
      accessModes: [ReadWriteOnce]
      {{- with .className }}
      storageClassName: {{ quote . }}
      {{- end }}
      resources:
        requests: { storage: {{ quote .size }} }
{{- end }}
