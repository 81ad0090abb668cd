"""One script for each format of the history. None may change once it is released."""
