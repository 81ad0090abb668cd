"""Reaching cameras over the network: addresses, timeouts, certificates, logins, SRT and HLS."""

from tracklane.pipeline.video.network.address import Address

__all__ = ["Address"]
