"""`tracklane train embedder`: learns to tell a site's objects apart from its own tracks, with no labels."""
