"""One camera's work: frames and detections in, tracks and events out. No I/O."""
