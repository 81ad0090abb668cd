"""The tracker stage, which runs a `CameraProcessor` for each of its cameras and publishes the results."""
