"""The service: decoder, inference and tracker stages, the Redis transport between them, and the CLI."""
