apiVersion: v1
kind: Secret
metadata:
  name: {{ include "tracklane.name" . }}-environment
  labels: {{- include "tracklane.labels" . | nindent 4 }}
stringData:
  TRACKLANE_REDIS: {{ required "Set redis.url." .Values.redis.url | quote }}
  {{- with .Values.redis.queueUrl }}
  TRACKLANE_QUEUE_REDIS: {{ quote . }}
  {{- end }}
  {{- range $name, $value := .Values.secrets }}
  {{- if not (kindIs "string" $value) }}{{ fail (printf "Put secrets.%s in quotes." $name) }}{{ end }}
  {{ quote $name }}: {{ quote $value }}
  {{- end }}
