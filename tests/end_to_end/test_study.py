"""A traffic study, from video of known geometry to reports; and shapes with classes on a running camera."""

import csv
import io
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

import tracklane as library
from tests.support.commands import Background, metrics, tracklane
from tests.support.road import OVERHEAD, PERSPECTIVE, write_drive
from tests.support.servers import wait_for
from tests.support.web import call

SPEED = 14
DRIVES = {
    "towards": (PERSPECTIVE, (2, 45), (2, 8), [[(-5, y), (5, y)] for y in (28, 18)]),
    "overhead": (OVERHEAD, (-28, -2), (28, 3), [[(x, -8), (x, 8)] for x in (-5, 10)]),
}
"""A view, where the drive starts and ends, and the two lines that it crosses, all in metres."""


def settings(name):
    view, _, _, (first, second) = DRIVES[name]
    return view.settings | {"lines": {"first": view.fractions(first), "second": view.fractions(second)}}


@pytest.mark.parametrize(("name", "rate"), [("towards", 25), ("towards", 10), ("overhead", 10)])
def test_positions_and_speeds_are_true(patch_model, name, rate):
    view, start, end, _ = DRIVES[name]
    places = write_drive(Path("drive.mp4"), view, start, end, SPEED, rate)
    results = list(library.track("drive.mp4", patch_model.folder, **settings(name)))

    objects = library.to_dataframe(results).dropna(subset="speed")
    assert len(objects) > len(places) / 2 and objects.speed.median() == pytest.approx(SPEED, rel=0.02)
    assert np.median(np.hypot(*(places[objects.frame] - objects[["x", "y"]].to_numpy(float)).T)) < 0.5
    crossings = library.to_dataframe(results, events=True).query("type == 'line_crossed'")
    assert crossings.speed.tolist() == pytest.approx([SPEED] * 2, rel=0.05)
    assert (crossings.left < crossings.right).all()


def test_reports_from_a_folder_and_from_redis(patch_model, redis_url):
    cameras = {}
    for name, (view, start, end, (first, second)) in DRIVES.items():
        write_drive(Path(f"{name}.mp4"), view, start, end, SPEED)
        zone = view.fractions([*first, *reversed(second)])
        cameras[name] = {"source": f"{name}.mp4", "zones": {"between": zone}, **settings(name)}
    Path("c.yaml").write_text(yaml.safe_dump({"cameras": cameras}))
    tracklane(
        "run", "--config", "c.yaml", "--model", patch_model.folder, "--redis", redis_url, "--out", "out"
    )

    def rows(*options):
        return list(csv.DictReader(io.StringIO(tracklane("report", "--csv", *options).stdout)))

    routes = rows("--routes", "out")
    assert [(row["from"], row["to"], row["count"]) for row in routes] == [("first", "second", "1")] * 2
    assert rows("--routes", "--redis", redis_url) == routes
    speeds = [float(row["median_m_s"]) for row in rows("--speeds", "out")]
    assert speeds == pytest.approx([SPEED] * 4, rel=0.05)
    waits = [float(row["mean_s"]) for row in rows("--dwell", "out")]
    assert waits == pytest.approx([15 / SPEED, 10 / SPEED], abs=0.12)

    with library.Client(redis_url) as client:
        crossing = next(each for each in client.events(start="oldest") if each.type == "line_crossed")
    assert crossing.speed == pytest.approx(SPEED, rel=0.05) and crossing.box and crossing.position


def test_classes_change_while_running_and_an_offline_zone_has_no_occupancy(patch_model, clip):
    source = shutil.copy(clip, "door.mp4")
    with Background("run", source, "--loop", "--model", patch_model.folder, "--port", 0) as run:
        url = run.wait_for_line(r"Web view: (\S+)")[1]

        def camera():
            return call(f"{url}/api/cameras")[1][0]

        def draw_zone(*classes):
            zone = {"points": [[0, 0], [1, 0], [1, 1], [0, 1]], "classes": classes}
            return call(f"{url}/api/zones", "PUT", zone, camera="door", name="all")

        def occupancy():
            return {key[1:]: value for key, value in metrics(url).items() if "zone_occupancy" in key[0]}

        wait_for(lambda: call(f"{url}/api/cameras")[1] and camera()["frames"])
        status, reply = draw_zone("rde")
        assert status == 400 and "no class 'rde'" in reply["error"]
        draw_zone("Blue")
        wait_for(lambda: camera()["zones"].get("all"))
        assert camera()["zones"]["all"].keys() == {"blue"}
        draw_zone("blue", "red")
        wait_for(lambda: list(occupancy().values()) == [1, 1])
        assert camera()["zones"]["all"]["blue"]["entered"] == 1

        line = {"points": [[0.5, 0], [0.5, 1]], "classes": ["red"]}
        assert call(f"{url}/api/lines", "PUT", line, camera="door", name="gate")[0] == 204
        exported = yaml.safe_load(tracklane("config", "export", "--redis", run.redis_url).stdout)
        assert exported["cameras"]["door"]["lines"] == {"gate": line} == camera()["shapes"]["lines"]

        Path(source).unlink()
        wait_for(lambda: camera()["state"] == "offline")
        assert camera()["zones"]["all"]["blue"]["inside"] is None and not camera()["occupancy_known"]
        wait_for(lambda: not occupancy())
        assert "occupancy unknown" in tracklane("status", "--redis", run.redis_url).stdout
