"""The whole pipeline for one camera within the caller's process, with threads in the place of Redis."""
