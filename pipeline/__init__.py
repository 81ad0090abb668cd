"""The video pipeline: its four stages, the logic that they run, and the Redis transport between them."""
