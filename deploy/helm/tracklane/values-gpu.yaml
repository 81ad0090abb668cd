# An engine suits only the kind of GPU that built it, so give `build` and `inference` the same nodeSelector.
image: tracklane:gpu
model:
  buildOptions: [--backend, tensorrt, --precision, fp16]
build:
  resources:
    limits: {nvidia.com/gpu: 1}
  tolerations: &gpu [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
stages:
  inference:
    resources:
      limits: {nvidia.com/gpu: 1, memory: 8Gi}
    tolerations: *gpu
