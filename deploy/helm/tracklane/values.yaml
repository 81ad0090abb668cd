# Built from deploy/Dockerfile.cpu and pushed to a registry of yours.
image: tracklane:cpu
imagePullSecrets: []

redis:
  # Required. For example rediss://:${REDIS_PASSWORD}@redis.example:6379?ssl_ca_certs=/etc/redis-tls/ca.crt
  url: ""
  # A second Redis that does not persist, for the pictures and the motion. Without it, the motion is written
  # to the first one's disk, and is several times as large as the results.
  queueUrl: ""
  # A Secret that is mounted at /etc/redis-tls.
  tlsSecret: ""
  # On Redis Cluster, over how many slots the pictures are spread.
  shards: 1

# What each ${VARIABLE} in a URL stands for, and TRACKLANE_TOKEN for the web view.
# Or name a Secret of your own that holds them.
secrets: {}
existingSecret: ""

# As in a configuration file. Cameras that `tracklane camera add` added are left alone.
defaults: {}
cameras: {}
# These too are as in a configuration file. Without a `url`, the history is SQLite on the outputs stage's volume.
# For PostgreSQL, write for example history: {url: "${HISTORY_URL}"}, and put that variable among the secrets.
history: {}
alerts: {}
evidence: {}
files: {}

model:
  # A Hugging Face name, or a path under /models.
  name: facebook/detr-resnet-50
  # A job builds its engines once, with these options of `tracklane build`.
  buildOptions: [--backend, openvino]
  # All inference workers and the job share this volume. Its class must allow that across nodes.
  storage: {size: 10Gi, className: "", accessMode: ReadWriteMany}

build:
  # Importing a model takes PyTorch, which Dockerfile.cpu has only with `--target full`. "" stands for `image`.
  image: tracklane:full
  resources:
    requests: {cpu: "2", memory: 6Gi}
    limits: {memory: 6Gi}
  nodeSelector: {}
  tolerations: []
  runtimeClassName: ""

# With autoscaling, `replicas` is the least. It needs Prometheus and prometheus-adapter: see docs/deployment.md.
stages:
  decoder:
    replicas: 2
    autoscaling: {enabled: false, maxReplicas: 20, lagSeconds: 0.3}
    resources:
      requests: {cpu: "2", memory: 2Gi}
      limits: {memory: 4Gi}
    nodeSelector: {}
    tolerations: []
    runtimeClassName: ""
  inference:
    replicas: 1
    autoscaling: {enabled: false, maxReplicas: 8, lagSeconds: 0.5}
    resources:
      requests: {cpu: "4", memory: 3Gi}
      limits: {cpu: "4", memory: 4Gi}
    nodeSelector: {}
    tolerations: []
    runtimeClassName: ""
  tracker:
    replicas: 2
    autoscaling: {enabled: false, maxReplicas: 10, lagSeconds: 0.2}
    resources:
      requests: {cpu: 500m, memory: 512Mi}
      limits: {memory: 1Gi}
    nodeSelector: {}
    tolerations: []
    runtimeClassName: ""
  outputs:
    # More than one needs PostgreSQL, and a volume that is ReadWriteMany.
    replicas: 1
    # Whether it also writes the JSON lines files of `--out` to its volume.
    writeFiles: false
    # It holds the SQLite history, the evidence and the files, whose default limits are 25 GB together.
    storage: {size: 32Gi, className: "", accessMode: ReadWriteOnce}
    resources:
      requests: {cpu: 250m, memory: 512Mi}
      limits: {memory: 2Gi}
    nodeSelector: {}
    tolerations: []
    runtimeClassName: ""
