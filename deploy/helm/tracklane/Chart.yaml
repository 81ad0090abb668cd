apiVersion: v2
name: tracklane
description: Streaming video analytics. Cameras in, tracked objects out of Redis.
type: application
version: 0.10.0
appVersion: "0.10.0"
kubeVersion: ">=1.27.0-0"
