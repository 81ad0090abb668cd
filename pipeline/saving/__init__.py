"""The pictures that a run writes to disk when it is asked to."""
