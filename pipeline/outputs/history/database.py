"""Opens a history's database, and creates or migrates its tables."""

import contextlib
import fcntl
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import sqlalchemy
from sqlalchemy import (
    URL,
    Column,
    ColumnElement,
    Connection,
    MetaData,
    NullPool,
    StaticPool,
    String,
    Table,
    event,
    func,
    null,
    select,
)
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from tracklane.engines.errors import UserError
from tracklane.pipeline.domain import redaction
from tracklane.pipeline.domain.sources import expand
from tracklane.pipeline.outputs.history import schema

IN_MEMORY = ":memory:"
MIGRATIONS = Path(__file__).with_name("migrations")

_BUSY_SECONDS = 30
_POSTGRESQL_TIMEOUTS = {"connect_timeout": 5, "tcp_user_timeout": 30_000, "keepalives_idle": 30}
_SCHEMA_LOCK, _CAMERA_LOCKS = 0x7472_6163_6B, 0x746C
_BINARY_FORMAT = 1
_versions = Table("alembic_version", MetaData(), Column("version_num", String(32), primary_key=True))


class HistoryUnavailable(UserError):
    """The database could not be reached, read or written."""


class History:
    """A history's database. Leaving its context closes its connections."""

    def __init__(
        self, location: str, sqlite_options: dict[str, str] | None = None, is_reader: bool = False
    ) -> None:
        """`location` is a PostgreSQL URL, an SQLite file's path, or `IN_MEMORY`. Nothing is opened yet.

        `sqlite_options` are the parameters of an SQLite URI, and need an absolute path. With `is_reader`, a
        file is closed after each use, so that its writer can leave it whole and without a log.
        """
        self.shown = redaction.redact(location)
        """The location without its password."""
        self.is_sqlite = not is_url(location)
        self._location = location
        self._is_prepared = False
        if self.is_sqlite:
            self._engine = _sqlite_engine(location, sqlite_options, is_reader)
        else:
            self._engine = _postgresql_engine(location)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._engine.dispose()

    @contextlib.contextmanager
    def reading(self) -> Iterator[Connection]:
        """Gives a connection that sees one state throughout. It changes nothing, so the format may be old."""
        if self.is_sqlite and self._location != IN_MEMORY and not Path(self._location).is_file():
            raise HistoryUnavailable(f"There is no history at {self.shown}.")
        with self._explaining("read"):
            if self._location == IN_MEMORY:
                self._prepare()
            with self._engine.connect() as connection:
                if self.is_sqlite:
                    connection.exec_driver_sql("BEGIN")
                else:
                    connection.execution_options(isolation_level="REPEATABLE READ")
                if (found := _revision_in(connection)) is None:
                    raise HistoryUnavailable(f"There is no history at {self.shown}.")
                connection.execution_options(history_format=self._checked(found))
                yield connection

    @contextlib.contextmanager
    def writing(self) -> Iterator[Connection]:
        """Gives a connection whose changes are all on disk at the end of the block, or else all undone."""
        with self._explaining("write"):
            self._prepare()
            with self._transaction() as connection:
                yield connection

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[Connection]:
        with self._engine.begin() as connection:
            if self.is_sqlite:  # One that began by reading could not wait for another writer.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    @contextlib.contextmanager
    def _explaining(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (SQLAlchemyError, sqlite3.Error, OSError) as error:
            self._is_prepared = False  # The database may come back empty.
            cause = str(error.orig if isinstance(error, DBAPIError) else error).strip().partition("\n")[0]
            if password := self._engine.url.password:
                cause = cause.replace(password, redaction.HIDDEN)
            raise HistoryUnavailable(f"Cannot {verb} the history at {self.shown}: {cause}.") from None

    def _prepare(self) -> None:
        """Creates the tables, or brings them to this release's format."""
        if self._is_prepared:
            return
        if self.is_sqlite and self._location != IN_MEMORY:
            _create_file(Path(self._location))
        with self._engine.connect() as connection:
            found = _revision_in(connection)
        if found != schema.REVISION:
            with self._transaction() as connection:
                if not self.is_sqlite:  # Several workers may start at once.
                    connection.execute(select(func.pg_advisory_xact_lock(_SCHEMA_LOCK)))
                self._migrate(connection)
        self._is_prepared = True

    def _migrate(self, connection: Connection) -> None:
        found = _revision_in(connection)
        if found is None:  # Alembic takes longer to import than a short recording does to track.
            schema.metadata.create_all(connection, checkfirst=False)
            _versions.create(connection)
            connection.execute(_versions.insert().values(version_num=schema.REVISION))
        elif self._checked(found) != int(schema.REVISION):
            upgrade(connection)

    def _checked(self, found: str) -> int:
        """Returns the number of a stored format, if this release knows it."""
        if not found.isdecimal() or int(found) > int(schema.REVISION):
            raise HistoryUnavailable(
                f"The history at {self.shown} has format {found}, and this release reads up to "
                f"{schema.REVISION}. Upgrade Tracklane."
            )
        return int(found)


def is_url(location: str) -> bool:
    """Returns whether a history's location is a server's URL, rather than a file's path."""
    return bool(redaction.URL.match(location) or redaction.VARIABLE.fullmatch(location))


def upgrade(connection: Connection) -> None:
    """Runs every migration that a database has not had."""
    from alembic import command, config  # noqa: PLC0415

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(settings, "head")


def is_stored(connection: Connection, part: Table | Column[Any]) -> bool:
    """Returns whether the history's format has a table or column."""
    found = connection.get_execution_options().get("history_format", schema.REVISION)
    return bool(part.info.get("since", 1) <= int(found))


def stored_columns(connection: Connection, table: Table) -> list[ColumnElement[Any]]:
    """Returns a table's columns for a SELECT. Those that the history's format lacks are null."""
    return [each if is_stored(connection, each) else null().label(each.name) for each in table.c]


def lock_camera(connection: Connection, camera: str) -> None:
    """Waits until no other transaction is changing a camera's rows. SQLite has one writer anyway."""
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(_CAMERA_LOCKS, func.hashtext(camera))))


def insert(connection: Connection, table: Table) -> Any:
    """Returns an INSERT in the connection's dialect, which can say what to do about a conflict."""
    return getattr(sqlalchemy.dialects, connection.dialect.name).insert(table)


def _revision_in(connection: Connection) -> str | None:
    if not sqlalchemy.inspect(connection).has_table(_versions.name):
        return None
    revision: str | None = connection.scalar(select(_versions.c.version_num))
    return revision


def _create_file(path: Path) -> None:
    """Creates an SQLite database with a write-ahead log, so that reports never hold up its writer."""
    path.parent.mkdir(parents=True, exist_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)  # SQLite does not wait for another that is changing the mode.
        if not (path.exists() and path.stat().st_size):
            with contextlib.closing(sqlite3.connect(path)) as connection:
                connection.execute("PRAGMA journal_mode = WAL")
    finally:
        os.close(folder)


def _sqlite_engine(path: str, options: dict[str, str] | None, is_reader: bool) -> sqlalchemy.Engine:
    url = URL.create("sqlite", database=path)
    engine = sqlalchemy.create_engine(
        url.set(database=Path(path).as_uri(), query={**options, "uri": "true"}) if options else url,
        connect_args={"timeout": _BUSY_SECONDS, "isolation_level": None, "check_same_thread": False},
        poolclass=StaticPool if path == IN_MEMORY else NullPool if is_reader else None,
    )

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _record: object) -> None:
        connection.execute("PRAGMA synchronous = FULL")

    return engine


def _postgresql_engine(location: str) -> sqlalchemy.Engine:
    try:
        url = sqlalchemy.make_url(expand(location))
    except (SQLAlchemyError, ValueError):
        url = URL.create("")
    if url.drivername not in ("postgresql", "postgres"):
        raise UserError(
            f"The history's URL {redaction.redact(location)!r} is not like "
            "postgresql://USER:PASSWORD@HOST/DATABASE. For SQLite, give a file's path."
        )
    timeouts = {name: value for name, value in _POSTGRESQL_TIMEOUTS.items() if name not in url.query}
    engine = sqlalchemy.create_engine(url.set(drivername="postgresql+psycopg"), connect_args=timeouts)

    @event.listens_for(engine, "before_cursor_execute", named=True)
    def choose_format(cursor: Any, context: Any, **_: object) -> None:
        """Lets a query ask for `binary` results. Bytes would otherwise come as hexadecimal text."""
        if context and context.execution_options.get("binary"):
            cursor.format = _BINARY_FORMAT

    return engine
