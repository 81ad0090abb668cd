# docker compose -f deploy/compose/compose.yaml -f deploy/compose/compose.gpu.yaml up
services:
  tracklane:
    build: {dockerfile: deploy/Dockerfile.gpu}
    image: tracklane:gpu
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu, compute, utility, video]}]
