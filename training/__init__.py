"""The home of detector training. It holds no detectors yet."""
