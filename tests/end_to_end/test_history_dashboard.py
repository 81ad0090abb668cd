"""Grafana's SQL against a real PostgreSQL, with the users and passwords that the Compose files set up."""

import json
import os
import shutil
import string
import subprocess
from pathlib import Path

import psycopg
import pytest
import yaml

from tests.support.history import NOON, FakeRun, store
from tests.support.postgresql import PASSWORD
from tracklane.pipeline.domain.shapes import Shapes, Zone
from tracklane.pipeline.outputs.history.database import History
from tracklane.pipeline.outputs.history.importing import import_events

DEPLOY = Path(__file__).parents[2] / "deploy"
BOARD = json.loads((DEPLOY / "grafana/dashboards/tracklane/history.json").read_text())
NAME = 'l\'entrée "a" \\ $__timeFrom() %s'
HOUR = 3600


@pytest.fixture(scope="module")
def deployed(postgresql):
    """The history as Tracklane's container opens it, and a connection as Grafana makes it."""
    passwords = {"HISTORY_PASSWORD": PASSWORD, "HISTORY_READER_PASSWORD": "it's: a/secret"}
    files = [f"--file={DEPLOY}/compose/{name}.yaml" for name in ("compose", "compose.postgresql")]
    config = subprocess.check_output(
        ["docker-compose", *files, "config"], env=os.environ | passwords, text=True
    )
    services = yaml.safe_load(config.replace("$$", "$"))["services"]
    url = postgresql.new_database()
    local = psycopg.conninfo.conninfo_to_dict(url)
    psql = Path(shutil.which("postgres")).resolve().with_name("psql")
    script = services["history"]["volumes"][0]["source"]
    subprocess.run(
        [psql, "-v", "ON_ERROR_STOP=1", "-f", script, url], env=services["history"]["environment"], check=True
    )

    (source,) = yaml.safe_load((DEPLOY / "grafana/datasources/history.yaml").read_text())["datasources"]
    source = json.loads(string.Template(json.dumps(source)).substitute(services["grafana"]["environment"]))
    address = f"{source['url']}/{source['jsonData']['database']}"
    login = {"user": source["user"], "sslmode": source["jsonData"]["sslmode"], **source["secureJsonData"]}
    environment = services["tracklane"]["environment"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HISTORY_PASSWORD", environment["HISTORY_PASSWORD"])
        history = History(environment["TRACKLANE_HISTORY"].replace(address, url.rpartition("@")[2]))
    with history, psycopg.connect(**local | login, autocommit=True) as reader:
        fill(history)
        yield reader


def fill(history):
    """A busy half hour, an hour without video, a quiet hour, and an hour in which the line is flipped."""
    run = FakeRun(shapes=Shapes({"gate": ((0.5, 0), (0.5, 1))}, {"yard": Zone([(0, 0), (1, 0), (1, 1)])}))
    visit = run.event(NOON + 9, "zone_entered", id=1, label="car", name="yard")
    store(history, run.entry(NOON, NOON + HOUR / 2, [NOON + 10, NOON + 1000], [visit]), camera=NAME)
    store(history, run.entry(NOON + 2 * HOUR, NOON + 3.25 * HOUR), camera=NAME)
    run.shapes = Shapes({"gate": ((0.5, 1), (0.5, 0))})
    store(history, run.entry(NOON + 3.25 * HOUR, NOON + 4 * HOUR, [NOON + 3.5 * HOUR]), camera=NAME)
    import_events(history, FakeRun().entry(NOON, NOON + 1, [NOON, NOON + 2 * HOUR]).events)


def rows(reader, title, camera=NAME, interval=HOUR, start=NOON + 60, end=NOON + 4 * HOUR - 60):
    """A panel's rows, with times as hours after noon. Variables and macros are filled in as Grafana does."""
    cameras = dict(reader.execute(BOARD["templating"]["list"][1]["query"]).fetchall())
    (sql,) = (panel["targets"][0]["rawSql"] for panel in BOARD["panels"] if panel["title"] == title)
    for variable, value in ("camera", cameras.get(camera, camera)), ("interval", str(interval)):
        quoted = value.replace("'", "''").replace('"', '\\"')
        sql = sql.replace(f"${{{variable}:sqlstring}}", f"'{quoted}'")
    sql = sql.replace("$__unixEpochFrom()", str(int(start))).replace("$__unixEpochTo()", str(int(end)))
    assert "$" not in sql
    return [
        tuple((cell.timestamp() - NOON) / HOUR if hasattr(cell, "timestamp") else cell for cell in row)
        for row in reader.execute(sql)
    ]


def test_an_hour_without_video_is_not_zero_and_a_flipped_line_is_another(deployed):
    inward = [row for row in rows(deployed, "Crossings in each interval") if row[1].endswith(" in")]
    first, second = "gate (version 1) in", "gate (version 2) in"
    assert inward == [(0, first, 2), (2, first, 0), (3, first, 0), (3, second, 1)]
    assert rows(deployed, "Coverage") == [(0, 0.5), (1, 0), (2, 1), (3, 1)]
    entries = rows(deployed, "Zone entries and exits in each interval", interval=900, end=NOON + HOUR)
    assert entries == [
        (0, "yard entered", 1),
        (0, "yard left", 0),
        (0.25, "yard entered", 0),
        (0.25, "yard left", 0),
    ]


@pytest.mark.parametrize("interval", [900, HOUR])
def test_the_totals_have_each_shapes_own_coverage(deployed, interval):
    assert rows(deployed, "Totals", interval=interval) == [
        ("gate (version 1)", "line", 2, 0, 1.75 / 4),
        ("gate (version 2)", "line", 1, 0, 0.75 / 4),
        ("yard", "zone", 1, 0, 1.75 / 4),
    ]
    assert rows(deployed, "Totals by class", interval=interval)[-1] == ("yard", "zone", "car", 1, 0)
    assert rows(deployed, "Totals", interval=interval, start=NOON + HOUR, end=NOON + 2 * HOUR) == []


def test_imported_events_are_counted_too(deployed):
    inward = [row for row in rows(deployed, "Crossings in each interval", "door") if row[1] == "gate in"]
    assert inward == [(0, "gate in", 1), (1, "gate in", 0), (2, "gate in", 1)]


def test_a_variable_stays_text_and_grafana_can_only_read(deployed):
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="hexadecimal"):
        rows(deployed, "Totals", camera="00', 'hex'), 'UTF8') --")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        deployed.execute("DELETE FROM counts")
