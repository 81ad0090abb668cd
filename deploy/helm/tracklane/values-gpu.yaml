# An engine suits only the kind of GPU that built it, so give `build` and `inference` the same nodeSelector.
# Where NVIDIA's runtime is the nodes' default and there is no such class, set each runtimeClassName to "".
image: tracklane:gpu
model:
  buildOptions: [--backend, auto]
build:
  image: ""
  resources:
    limits: {nvidia.com/gpu: 1}
  tolerations: &gpu [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
  runtimeClassName: nvidia
stages:
  # Each replica claims a GPU for its NVDEC. With time-slicing, that can be a share of the one that detects.
  decoder:
    replicas: 1
    resources:
      limits: {nvidia.com/gpu: 1}
    tolerations: *gpu
    runtimeClassName: nvidia
  inference:
    resources:
      limits: {nvidia.com/gpu: 1, memory: 8Gi}
    tolerations: *gpu
    runtimeClassName: nvidia
