"""A stored history opens in every later release, and one that cannot be opened says why."""

import contextlib
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from tests.support.history import GATE, NOON, FakeRun, crop_of, rows_of, store, totals, watched_spans
from tests.support.postgresql import PASSWORD
from tests.support.reports import reported, total
from tracklane.engines.errors import UserError
from tracklane.pipeline.analytics.spans import Spans
from tracklane.pipeline.config.file import load_config
from tracklane.pipeline.domain.messages import Attribute
from tracklane.pipeline.domain.outputs import HistorySettings
from tracklane.pipeline.outputs.history import database, schema
from tracklane.pipeline.outputs.history.browsing import Page, Selection
from tracklane.pipeline.outputs.history.database import History, HistoryUnavailable
from tracklane.pipeline.outputs.history.read_only import read_only
from tracklane.pipeline.outputs.search.finding import find, find_similar
from tracklane.pipeline.outputs.search.results import Filters, TrackKey
from tracklane.pipeline.outputs.search.stored import picture_of

NEXT_MIGRATION = """
import sqlalchemy
from alembic import op
revision, down_revision = "99", {last!r}
def upgrade():
    op.add_column("days", sqlalchemy.Column("note", sqlalchemy.Text))
"""
BACK_TO_FORMAT_1 = """
DROP TABLE appearances, appearance_blocks;
ALTER TABLE runs DROP attributes, DROP last_number, DROP appearances_from_ms;
ALTER TABLE events DROP attributes;
ALTER TABLE tracks DROP attributes;
UPDATE alembic_version SET version_num = '1'
"""


def sample(folder, number):
    """The path of a history that is made from the sample of a format. The samples never change."""
    with contextlib.closing(sqlite3.connect(folder / "old.sqlite")) as old:
        old.executescript(Path(__file__).with_name(f"history_format_{number}.sql").read_text())
    return str(folder / "old.sqlite")


@pytest.mark.parametrize("number", [1, 2])
def test_each_format_can_be_added_to(tmp_path, number):
    """The samples also hold the revision of `GATE`, which must not change."""
    with History(sample(tmp_path, number)) as history:
        store(history, FakeRun(shapes=GATE).entry(NOON + 10, NOON + 20, [NOON + 15]))
        assert totals(history) == (2, 0) and watched_spans(history) == [(0, 20)]
        assert len(rows_of(history, schema.shapes)) == len(rows_of(history, schema.tracks)) == 1
        with history.reading() as connection:
            assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


def test_format_2_gives_its_attributes_and_packed_appearances(tmp_path):
    path = sample(tmp_path, 2)
    assert reported(path, "--by", "helmet")[0][0][4:7] == ["person", "yes", "1"]
    with read_only(path) as connection:
        found = find_similar(connection, TrackKey("door", FakeRun().name, 2), Filters(labels=["person"]))
    assert [(each.id, round(each.score, 2), each.attributes["helmet"].value) for each in found.matches] == [
        (1, 0.8, "yes")
    ]


def test_format_1_is_read_as_it_is_and_migrated_by_the_first_write(history_location, tmp_path):
    run = FakeRun()
    if database.is_url(location := history_location):
        with History(location) as history:
            store(history, run.entry(NOON, NOON + 10, [NOON + 5]))
            with history.writing() as connection:
                connection.exec_driver_sql(BACK_TO_FORMAT_1)
    else:
        location = sample(tmp_path, 1)
    assert total("--history", location) == 1
    with pytest.raises(UserError, match="No track has an attribute"):
        total("--history", location, "--by", "helmet")
    page = Page(Selection(times=Spans.between(), types=["line_crossed", "track_ended"]), 9)
    with read_only(location) as connection:
        page.add_stored(connection, 1000 * NOON)
        assert page.events[-1].name == "gate"
        assert "search: true" in find(connection, None, Filters()).notes[0]
        assert picture_of(connection, TrackKey("door", run.name, 1)) is None
        assert connection.exec_driver_sql("SELECT * FROM alembic_version").scalar() == "1"

    crossing = run.event(NOON + 15, id=2, attributes={"helmet": Attribute("no", 0.7)})
    with History(location) as history:
        store(history, run.entry(NOON + 10, NOON + 20, events=[crossing], appearances=[crop_of(2, [1])]))
        with history.reading() as connection:
            assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []
            assert picture_of(connection, TrackKey("door", run.name, 2)) == b"0"
    rows, _ = reported("--history", location, "--by", "helmet")
    assert [row[5:7] for row in rows] == [["(none)", "1"], ["no", "1"]]


def test_a_later_release_migrates_it_and_then_this_one_refuses_it(history_location, tmp_path, monkeypatch):
    with History(history_location) as history:
        store(history, FakeRun().entry(NOON, NOON + 9, [NOON]))
    scripts = shutil.copytree(database.MIGRATIONS, tmp_path / "migrations")
    (scripts / "versions/v99.py").write_text(NEXT_MIGRATION.format(last=schema.REVISION))
    with monkeypatch.context() as later, History(history_location) as history:
        later.setattr(database, "MIGRATIONS", scripts)
        later.setattr(schema, "REVISION", "99")
        store(history)
        assert totals(history) == (1, 0)
        with history.reading() as connection:
            assert connection.exec_driver_sql("SELECT note FROM days").all() == []
    with History(history_location) as history, pytest.raises(HistoryUnavailable, match="format 99"):
        totals(history)


def test_several_may_create_it_at_once(tmp_path):
    def create(path):
        with History(str(path)) as history:
            start.wait()
            store(history)

    start = threading.Barrier(3)
    with ThreadPoolExecutor(start.parties) as pool:
        for number in range(20):
            list(pool.map(create, [tmp_path / f"{number}.sqlite"] * start.parties))
    with History(str(tmp_path / "0.sqlite")) as history, history.writing() as connection:
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"


def test_reading_creates_nothing(history):
    for _ in range(2):
        with pytest.raises(HistoryUnavailable, match="There is no history"):
            totals(history)


def test_a_file_that_is_no_database_is_left_alone(tmp_path):
    (path := tmp_path / "history.sqlite").write_text(text := "notes " * 100)
    with History(str(path)) as history, pytest.raises(HistoryUnavailable, match="not a database"):
        store(history)
    assert path.read_text() == text


def test_a_password_may_be_typed_raw_or_in_a_variable_and_is_never_shown(postgresql, monkeypatch):
    address = postgresql.new_database().rpartition("@")[2]
    monkeypatch.setenv("SECRET", PASSWORD)
    for password in PASSWORD, "${SECRET}":
        with History(f"postgres://tracklane:{password}@{address}") as history:
            store(history)
    with History(f"postgresql://tracklane:wrong-word@{address}") as history:
        with pytest.raises(HistoryUnavailable, match="authentication failed") as caught:
            store(history)
        assert "wrong-word" not in str(caught.value) + history.shown


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("history:", HistorySettings()),
        ("history: on", HistorySettings()),
        ("history: Off", HistorySettings(url="off")),
        ("history: false", HistorySettings(url="off")),
        ("history: {url: no}", HistorySettings(url="off")),
        ("history: postgresql://db.example/t", HistorySettings(url="postgresql://db.example/t")),
        (
            "history: {url: 'sqlite:////data/h.db', Keep Days: '30'}",
            HistorySettings(url="/data/h.db", keep_days=30),
        ),
        ("history: {keep_days: 0}", "keep_days"),
        ("history: {keep: 3}", "keep_days"),
        ("history: [1]", "must hold settings"),
        ("history: mysql://user:secret@db.example/t", r"user:\*\*\*@.*postgresql://"),
        ("history: user:secret@db.example/t", r"user:\*\*\*@.*postgresql://"),
        ("history: postgresql://user:${UNSET_WORD}@db.example/t", "UNSET_WORD"),
    ],
)
def test_the_settings_as_people_write_them(tmp_path, text, expected):
    (path := tmp_path / "site.yaml").write_text(text)
    if isinstance(expected, str):
        with pytest.raises(UserError, match=expected):
            load_config(path)
    else:
        assert load_config(path).history == expected
