"""The tracker stage: joins motion with detections and publishes tracks."""
