"""Adds attributes to events and tracks, and the tables of appearances. No row is rewritten."""

from alembic import op
from sqlalchemy import JSON, BigInteger, Column, Double, Integer, LargeBinary, PrimaryKeyConstraint, Text

revision = "2"
down_revision = "1"


def upgrade() -> None:
    for table in "runs", "events", "tracks":
        op.add_column(table, Column("attributes", JSON))
    for name in "last_number", "appearances_from_ms":
        op.add_column("runs", Column(name, BigInteger))
    op.create_table(
        "appearances",
        Column("run", Integer, nullable=False),
        Column("track", BigInteger, nullable=False),
        Column("time_ms", BigInteger, nullable=False),
        Column("number", BigInteger, nullable=False),
        Column("label", Text, nullable=False),
        Column("space", Text, nullable=False),
        Column("quality", Double, nullable=False),
        Column("frames", JSON, nullable=False),
        Column("vector", LargeBinary, nullable=False),
        Column("picture", LargeBinary),
        PrimaryKeyConstraint("run", "track"),
    )
    op.create_index("appearances_by_time", "appearances", ["run", "time_ms"])
    op.create_table(
        "appearance_blocks",
        Column("run", Integer, nullable=False),
        Column("block", BigInteger, nullable=False),
        Column("space", Text, nullable=False),
        Column("model", Text, nullable=False),
        Column("size", Integer),
        Column("first_ms", BigInteger),
        Column("last_ms", BigInteger),
        Column("packed", LargeBinary),
        PrimaryKeyConstraint("run", "block", "space"),
    )
    if op.get_bind().dialect.name == "postgresql":
        op.execute("ALTER TABLE appearance_blocks ALTER packed SET STORAGE EXTERNAL")
