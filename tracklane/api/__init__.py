"""The Python API. Its public names are attributes of `tracklane` itself."""
