{{- $name := include "tracklane.name" . }}
{{- $stage := .Values.stages.outputs }}
{{- if dig "autoscaling" "enabled" false $stage }}
{{- fail "The outputs stage has no autoscaling. Set stages.outputs.replicas." }}
{{- end }}
{{- if and (gt (int $stage.replicas) 1) (not (include "tracklane.outputsCanOverlap" .)) }}
{{- fail "More than one outputs worker needs PostgreSQL in history.url, and stages.outputs.storage.accessMode ReadWriteMany." }}
{{- end }}
# A Secret, since a URL may hold a password.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-outputs
  labels: {{- include "tracklane.labels" . | nindent 4 }}
stringData:
  tracklane.yaml: {{ include "tracklane.outputsConfig" . | toJson }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}-outputs
  labels: {{- include "tracklane.labels" . | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  {{- include "tracklane.claim" $stage.storage | nindent 2 }}
