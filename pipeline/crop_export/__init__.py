"""Exports the best crops of a camera's tracks, grouped by likeness, for `tracklane crops`."""
