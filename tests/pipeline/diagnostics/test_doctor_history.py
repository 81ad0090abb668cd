"""`doctor` says where the history is, and whether it opens."""

from pathlib import Path

from tests.support.postgresql import PASSWORD
from tests.support.servers import free_port
from tracklane.pipeline.diagnostics.doctor import findings


def state():
    return next(each.state for each in findings() if each.subject == "history")


def test_a_history_is_opened_but_not_made(history, history_location, monkeypatch):
    assert state() == f"There is no history at {Path.cwd()}/state/history.sqlite."
    monkeypatch.setenv("TRACKLANE_HISTORY", history_location)
    assert state().startswith("There is no history")
    with history.writing():
        assert state() == history.shown


def test_a_database_that_is_down_is_named_without_its_password(monkeypatch):
    monkeypatch.setenv("TRACKLANE_HISTORY", f"postgresql://me:{PASSWORD}@127.0.0.1:{free_port()}/none")
    assert state().startswith("Cannot read the history at postgresql://") and "-word" not in state()
