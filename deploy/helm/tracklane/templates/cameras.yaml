{{- $name := include "tracklane.name" . }}
# A Secret, since a source may hold a password.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-cameras
  labels: {{- include "tracklane.labels" . | nindent 4 }}
stringData:
  tracklane.yaml: {{ pick .Values "defaults" "cameras" | toYaml | toJson }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-cameras
  labels: {{- include "tracklane.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: post-install,post-upgrade,post-rollback
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 4
  template:
    spec:
      {{- include "tracklane.pod" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: cameras
          image: {{ .Values.image | quote }}
          {{- include "tracklane.container" . | nindent 10 }}
          args: [config, apply, /etc/tracklane/tracklane.yaml]
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          volumeMounts:
            {{- include "tracklane.mounts" . | nindent 12 }}
            - {name: cameras, mountPath: /etc/tracklane, readOnly: true}
      volumes:
        {{- include "tracklane.volumes" . | nindent 8 }}
        - {name: cameras, secret: {secretName: {{ $name }}-cameras}}
