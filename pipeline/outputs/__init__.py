"""Results on their way out of Redis and onto disk: JSON lines, annotated video and snapshots."""
