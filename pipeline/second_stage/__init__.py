"""Answers questions about objects' crops, with a model or a user's function. It knows nothing of Redis."""
