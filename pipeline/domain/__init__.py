"""Plain data that all of the pipeline shares: cameras, shapes, statuses and messages. No I/O."""
