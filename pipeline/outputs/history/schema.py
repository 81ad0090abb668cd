"""The history's tables. Any change to them needs a revision in `migrations/versions`.

Times are Unix milliseconds in columns that end in `_ms`. A span of time includes its start, but not its end.
"""

from sqlalchemy import (
    DDL,
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    PrimaryKeyConstraint,
    Table,
    Text,
    UniqueConstraint,
    event,
)

REVISION = "2"
"""The version of the format, which is the name of the newest migration."""
COUNT_SECONDS = 900, 3600
"""The lengths of the intervals in `counts`. Every time zone's clock is whole quarter hours from UTC."""
TRACK_MS = 86_400_000
"""How far from one of a track's rows its others are looked for, since no index goes by track."""
BLOCK_TRACKS = 1024
"""A track's ID, divided by this, is its `block` in `appearance_blocks`."""

_SINCE_2 = {"since": 2}
"""Marks what format 1 lacks. Reading does not migrate a history, so see `database.stored_columns`."""

metadata = MetaData()

runs = Table(
    "runs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("camera", Text, nullable=False),
    Column("name", Text, nullable=False),  # The `run` field of its messages.
    Column("live", Boolean, nullable=False),
    # These three are as in a `JournalEntry`.
    Column("origin_ms", BigInteger),
    Column("dated", Boolean, nullable=False),
    Column("footage", Text, nullable=False),
    Column("width", Integer),
    Column("height", Integer),
    Column("first_number", BigInteger),  # Of the first event that came through the journal.
    Column("imported_number", BigInteger),  # Of the last event that was imported.
    # Before these times, retention has deleted the run's rows in `tracks`, in `events`, and in `counts` and
    # `watched`. They are 0 until it has.
    Column("tracks_from_ms", BigInteger, nullable=False),
    Column("events_from_ms", BigInteger, nullable=False),
    Column("counts_from_ms", BigInteger, nullable=False),
    Column(
        "attributes", JSON(none_as_null=True), info=_SINCE_2
    ),  # The names of all that its events have had.
    Column("last_number", BigInteger, info=_SINCE_2),  # Of a recording's newest event.
    Column("appearances_from_ms", BigInteger, info=_SINCE_2),  # Like `tracks_from_ms`, but null at first.
    UniqueConstraint("camera", "name"),
)
"""One unbroken sequence of a camera's frames: a recording's processing, or a live camera's whole life."""

shapes = Table(
    "shapes",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("camera", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("revision", Integer, nullable=False),
    Column("points", JSON(none_as_null=True)),
    Column("classes", JSON(none_as_null=True)),
    UniqueConstraint("camera", "kind", "name", "revision"),
)
"""Each form that a line or zone has had. See `ShapeId`. Its points and classes may be unknown."""

layouts = Table(
    "layouts",
    metadata,
    Column("id", BigInteger, nullable=False),
    Column("shape", Integer, nullable=False),
    PrimaryKeyConstraint("id", "shape"),
)
"""Each set of shapes that a camera has counted with at one time. The ID is a hash of the set."""
UNKNOWN_LAYOUT = 0
"""The layout of imported events. It stands for all the camera's shapes of `UNKNOWN_REVISION`."""

watched = Table(
    "watched",
    metadata,
    Column("run", Integer, nullable=False),
    Column("layout", BigInteger, nullable=False),
    Column("start_ms", BigInteger, nullable=False),
    Column("end_ms", BigInteger, nullable=False),
    PrimaryKeyConstraint("run", "end_ms", "layout"),
    sqlite_with_rowid=False,
)
"""The times in which video was tracked. The spans of one run and layout neither touch nor overlap."""

events = Table(
    "events",
    metadata,
    Column("run", Integer, nullable=False),
    Column("time_ms", BigInteger, nullable=False),
    Column("number", BigInteger, nullable=False),  # The `event_id` is the run's name, a hyphen and this.
    Column("type", Text, nullable=False),
    Column("frame", BigInteger, nullable=False),
    Column("track", BigInteger),
    Column("label", Text),
    Column("shape", Integer),
    Column("direction", Text),
    Column("seconds", Double),
    Column("speed", Double),
    Column("box", LargeBinary),  # See `rows.pack_box`.
    Column("details", JSON(none_as_null=True)),  # Any `position`, `reason`, or `name` that is not a shape's.
    Column("attributes", JSON(none_as_null=True), info=_SINCE_2),  # As in its message.
    PrimaryKeyConstraint("run", "time_ms", "number"),
    sqlite_with_rowid=False,
)
"""Every event but `track_started` and `track_ended`, which together make a row of `tracks`."""

tracks = Table(
    "tracks",
    metadata,
    Column("run", Integer, nullable=False),
    Column("time_ms", BigInteger, nullable=False),  # This and the next five are its `track_ended` event's.
    Column("number", BigInteger, nullable=False),
    Column("track", BigInteger, nullable=False),
    Column("label", Text, nullable=False),
    Column("speed", Double),
    Column("on_ground", Boolean, nullable=False),  # Whether it had a `position`.
    # How long before `time_ms` it was first and last seen, and where it went. Imported tracks have none.
    Column("first_seen_before_ms", BigInteger),
    Column("last_seen_before_ms", BigInteger),
    Column("path", LargeBinary),  # See `domain.paths`.
    Column("attributes", JSON(none_as_null=True), info=_SINCE_2),  # As in its `track_ended` event.
    PrimaryKeyConstraint("run", "time_ms", "number"),
    sqlite_with_rowid=False,
)
"""Each track that has ended."""

appearances = Table(
    "appearances",
    metadata,
    Column("run", Integer, nullable=False),
    Column("track", BigInteger, nullable=False),
    Column("time_ms", BigInteger, nullable=False),  # Of its best crop.
    Column("number", BigInteger, nullable=False),  # A recording's `last_number` when its first crop came.
    Column("label", Text, nullable=False),  # At its last crop.
    Column("space", Text, nullable=False),  # See `journal.Appearance`.
    Column("quality", Double, nullable=False),  # Of its best crop.
    Column("frames", JSON, nullable=False),  # Of its crops, so that none is added twice.
    Column("vector", LargeBinary, nullable=False),  # The mean of their vectors, as little-endian float16.
    Column(
        "picture", LargeBinary
    ),  # A JPEG of its best crop. It is last, so that SQLite can leave it unread.
    PrimaryKeyConstraint("run", "track"),
    Index("appearances_by_time", "run", "time_ms"),
    info=_SINCE_2,
)
"""How each track looked, for the cameras that have `search`."""

appearance_blocks = Table(
    "appearance_blocks",
    metadata,
    Column("run", Integer, nullable=False),
    Column("block", BigInteger, nullable=False),
    Column("space", Text, nullable=False),
    Column("model", Text, nullable=False),  # The embedder of that space, as the camera named it.
    # These four are null while it waits to be packed. `size` is its number of tracks.
    Column("size", Integer),
    Column("first_ms", BigInteger),
    Column("last_ms", BigInteger),
    Column("packed", LargeBinary),
    PrimaryKeyConstraint("run", "block", "space"),
    info=_SINCE_2,
)
"""A compact copy of the vectors in `appearances`. See `blocks`."""
# PostgreSQL would compress them a little, and then take several times as long to read them.
_UNCOMPRESSED = DDL("ALTER TABLE appearance_blocks ALTER packed SET STORAGE EXTERNAL")
event.listen(appearance_blocks, "after_create", _UNCOMPRESSED.execute_if(dialect="postgresql"))

counts = Table(
    "counts",
    metadata,
    Column("seconds", Integer, nullable=False),
    Column("run", Integer, nullable=False),
    Column("start_ms", BigInteger, nullable=False),
    Column("shape", Integer, nullable=False),
    Column("label", Text, nullable=False),
    Column("inward", Integer, nullable=False),
    Column("outward", Integer, nullable=False),
    PrimaryKeyConstraint("seconds", "run", "start_ms", "shape", "label"),
    sqlite_with_rowid=False,
)
"""The crossings of lines, and the entries and exits of zones, summed once for each of `COUNT_SECONDS`."""

days = Table(
    "days",
    metadata,
    Column("day", Integer, primary_key=True, autoincrement=False),
)
"""The days on which the history was written, counted from 1970 in UTC. Retention measures age in these."""
