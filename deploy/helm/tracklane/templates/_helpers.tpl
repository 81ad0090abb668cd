{{- define "tracklane.name" -}}
{{ .Release.Name | trunc 40 | trimSuffix "-" }}
{{- end }}

{{- define "tracklane.labels" -}}
app.kubernetes.io/name: tracklane
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* A job cannot be changed, so other settings make another, and another bundle beside the one in use. */}}
{{- define "tracklane.buildId" -}}
{{ list .Values.image .Values.model.name .Values.model.buildOptions .Values.build .Values.imagePullSecrets .Values.existingSecret .Values.redis.tlsSecret | toJson | sha256sum | trunc 10 }}
{{- end }}

{{- define "tracklane.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* Where and how a pod runs, from the values of `build` or of one stage. */}}
{{- define "tracklane.placement" -}}
nodeSelector: {{ toJson .nodeSelector }}
tolerations: {{ toJson .tolerations }}
{{- with .runtimeClassName }}
runtimeClassName: {{ quote . }}
{{- end }}
{{- end }}

{{- define "tracklane.container" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
envFrom:
  - secretRef: {name: {{ include "tracklane.name" . }}-environment}
  {{- with .Values.existingSecret }}
  - secretRef: {name: {{ quote . }}}
  {{- end }}
{{- end }}

{{- define "tracklane.mounts" -}}
- {name: cache, mountPath: /var/cache/tracklane}
- {name: scratch, mountPath: /tmp}
{{- if .Values.redis.tlsSecret }}
- {name: redis-tls, mountPath: /etc/redis-tls, readOnly: true}
{{- end }}
{{- end }}

{{- define "tracklane.volumes" -}}
- {name: cache, emptyDir: {}}
- {name: scratch, emptyDir: {}}
{{- with .Values.redis.tlsSecret }}
- {name: redis-tls, secret: {secretName: {{ quote . }}}}
{{- end }}
{{- end }}

{{/* A volume claim's spec, from a `storage` value. */}}
{{- define "tracklane.claim" -}}
accessModes: [{{ .accessMode }}]
{{- with .className }}
storageClassName: {{ quote . }}
{{- end }}
resources:
  requests: {storage: {{ .size }}}
{{- end }}

{{/* The configuration file of the outputs stage, with the sections that are set. */}}
{{- define "tracklane.outputsConfig" -}}
{{- $file := dict }}
{{- range $name, $section := pick .Values "history" "files" "evidence" "alerts" }}
{{- if or $section (kindIs "bool" $section) }}{{ $_ := set $file $name $section }}{{ end }}
{{- end }}
{{- toYaml $file }}
{{- end }}

{{/* Not empty if two outputs workers may run at once: they can share the volume, and it holds no SQLite. */}}
{{- define "tracklane.outputsCanOverlap" -}}
{{- $url := .Values.history }}
{{- if kindIs "map" $url }}{{ $url = $url.url }}{{ end }}
{{- $isShared := eq .Values.stages.outputs.storage.accessMode "ReadWriteMany" }}
{{- if and $isShared (regexMatch `(?i)^(postgres(ql)?://.*|\$\{\w+\}|off|no|none|false)$` (toString $url)) }}yes{{ end }}
{{- end }}
