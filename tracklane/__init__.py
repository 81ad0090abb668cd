"""Streaming video analytics: cameras in, tracked objects and counts out."""
