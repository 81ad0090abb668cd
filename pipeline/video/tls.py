"""The check of a CA file, for the configuration. It is implemented in `network.tls`."""

from tracklane.pipeline.video.network.tls import authorities_context

__all__ = ["authorities_context"]
