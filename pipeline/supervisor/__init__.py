"""Starts and watches processes: one stage's worker, or a whole `tracklane run` with its private Redis."""
