"""Reaching cameras over the network: addresses, timeouts, certificates, logins, SRT and HLS."""
