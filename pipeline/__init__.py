"""The video pipeline: its three stages, the logic that they run, and the Redis transport between them."""
