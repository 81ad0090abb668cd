"""Snapshots and clips of events."""
