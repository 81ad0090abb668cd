# Changes take effect while Tracklane runs. docs/commands.md lists the settings.
version: 1
cameras:
  # door:
  #   source: rtsp://admin:${DOOR_PASSWORD}@camera.example/stream1
  #   classes: [person]
