"""The first format, from which later migrations start. A new history is created straight from `schema`."""

revision = "1"
down_revision = None
