"""The outputs stage, which hands results on to the history and to every other destination."""
