"""Alembic's scripts, which bring a history of any earlier format to `schema.REVISION`."""
