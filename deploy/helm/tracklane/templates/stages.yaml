{{- $name := include "tracklane.name" . }}
{{- $bundle := printf "/models/%s" (include "tracklane.buildId" .) }}
{{- range $role, $stage := .Values.stages }}
{{- $inference := eq $role "inference" }}
{{- $outputs := eq $role "outputs" }}
{{- $autoscaled := dig "autoscaling" "enabled" false $stage }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-{{ $role }}
  labels: {{- include "tracklane.labels" $ | nindent 4 }}
spec:
  {{- if not $autoscaled }}
  replicas: {{ $stage.replicas }}
  {{- end }}
  {{- if and $outputs (not (include "tracklane.outputsCanOverlap" $)) }}
  # Redis keeps the results between the old worker and the new one.
  strategy: {type: Recreate}
  {{- else }}
  # An old worker leaves only once a new one is ready. So a model that is refused never replaces one that works.
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  {{- end }}
  selector:
    matchLabels:
      {{- include "tracklane.labels" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $role }}
  template:
    metadata:
      labels:
        {{- include "tracklane.labels" $ | nindent 8 }}
        app.kubernetes.io/component: {{ $role }}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9379"
        checksum/environment: {{ include (print $.Template.BasePath "/secret.yaml") $ | sha256sum | quote }}
        {{- if $outputs }}
        checksum/config: {{ include "tracklane.outputsConfig" $ | sha256sum | quote }}
        {{- end }}
    spec:
      {{- include "tracklane.pod" $ | nindent 6 }}
      {{- /* An outputs worker may take a minute to hand on its last results. */}}
      terminationGracePeriodSeconds: {{ ternary 90 30 $outputs }}
      {{- include "tracklane.placement" $stage | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/component: {{ $role }}}
      {{- if $inference }}
      initContainers:
        - name: await-build
          image: {{ $.Values.image | quote }}
          {{- include "tracklane.container" $ | nindent 10 }}
          command: [sh, -c, "until test -f {{ $bundle }}/manifest.json; do sleep 1; done"]
          resources:
            limits: {cpu: 100m, memory: 64Mi}
          volumeMounts: [{name: models, mountPath: /models, readOnly: true}]
      {{- end }}
      containers:
        - name: {{ $role }}
          image: {{ $.Values.image | quote }}
          {{- include "tracklane.container" $ | nindent 10 }}
          args:
            - stage
            - {{ $role }}
            - --port=9379
            - --host=0.0.0.0
            {{- if $inference }}
            - --model={{ $bundle }}
            - --shards={{ $.Values.redis.shards }}
            {{- else if $outputs }}
            - --config=/etc/tracklane/tracklane.yaml
            - {{ ternary "--out" "--state-dir" $stage.writeFiles }}=/var/lib/tracklane
            {{- end }}
          ports: [{name: http, containerPort: 9379}]
          readinessProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 2, timeoutSeconds: 5}
          # Unlike /readyz, this passes while Redis is away or a model is loading.
          livenessProbe: {httpGet: {path: /livez, port: http}, periodSeconds: 20, timeoutSeconds: 10, failureThreshold: 6}
          resources: {{ toJson $stage.resources }}
          volumeMounts:
            {{- include "tracklane.mounts" $ | nindent 12 }}
            {{- if $inference }}
            - {name: models, mountPath: /models, readOnly: true}
            {{- else if $outputs }}
            - {name: config, mountPath: /etc/tracklane, readOnly: true}
            - {name: outputs, mountPath: /var/lib/tracklane}
            {{- end }}
      volumes:
        {{- include "tracklane.volumes" $ | nindent 8 }}
        {{- if $inference }}
        - {name: models, persistentVolumeClaim: {claimName: {{ $name }}-models}}
        {{- else if $outputs }}
        - {name: config, secret: {secretName: {{ $name }}-outputs}}
        - {name: outputs, persistentVolumeClaim: {claimName: {{ $name }}-outputs}}
        {{- end }}
{{- if $autoscaled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ $name }}-{{ $role }}
  labels: {{- include "tracklane.labels" $ | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $name }}-{{ $role }}}
  minReplicas: {{ $stage.replicas }}
  maxReplicas: {{ $stage.autoscaling.maxReplicas }}
  metrics:
    - type: Pods
      pods:
        metric: {name: tracklane_worker_lag_seconds}
        target: {type: AverageValue, averageValue: {{ mulf $stage.autoscaling.lagSeconds 1000 | int }}m}
  # Lag is near zero until a stage is full and then leaps, so workers come and go one at a time.
  behavior:
    scaleUp: {stabilizationWindowSeconds: 30, policies: [{type: Pods, value: 1, periodSeconds: 60}]}
    scaleDown: {stabilizationWindowSeconds: 1800, policies: [{type: Pods, value: 1, periodSeconds: 600}]}
{{- end }}
{{- end }}
