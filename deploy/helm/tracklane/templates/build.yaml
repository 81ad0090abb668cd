{{- $name := include "tracklane.name" . }}
{{- $id := include "tracklane.buildId" . }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}-models
  labels: {{- include "tracklane.labels" . | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  {{- include "tracklane.claim" .Values.model.storage | nindent 2 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-build-{{ $id }}
  labels: {{- include "tracklane.labels" . | nindent 4 }}
spec:
  backoffLimit: 2
  template:
    spec:
      {{- include "tracklane.pod" . | nindent 6 }}
      restartPolicy: Never
      {{- include "tracklane.placement" .Values.build | nindent 6 }}
      containers:
        - name: build
          image: {{ .Values.build.image | default .Values.image | quote }}
          {{- include "tracklane.container" . | nindent 10 }}
          args: {{ concat (list "build" .Values.model.name (printf "--out=/models/%s" $id)) .Values.model.buildOptions | toJson }}
          resources: {{ toJson .Values.build.resources }}
          volumeMounts:
            {{- include "tracklane.mounts" . | nindent 12 }}
            - {name: models, mountPath: /models}
      volumes:
        {{- include "tracklane.volumes" . | nindent 8 }}
        - {name: models, persistentVolumeClaim: {claimName: {{ $name }}-models}}
