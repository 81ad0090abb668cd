"""From recordings with lines and zones to events, reports and saved pictures."""

import csv
import io
import json
import shutil
from pathlib import Path

import av
import cv2
import pytest
import yaml

from tests.support.commands import read_lines, tracklane
from tests.support.patches import FRAMES, HEIGHT, WIDTH, red_box
from tracklane.pipeline.transport import keys

CAMERA, LINE = '=cmd|"x",<b>', "@gate"
NAMES = "20260301_085958.mp4", "20260301_110000.mp4"


@pytest.fixture(scope="module")
def counted(tmp_path_factory, patch_model, clip):
    """The `--out` folder of two clips. In each the red patch crosses the middle at 1 s, and back at 3 s."""
    folder = tmp_path_factory.mktemp("counted")
    (folder / "day").mkdir()
    for name in NAMES:
        shutil.copy(clip, folder / "day" / name)
    camera = {
        "source": "day",
        "lines": {LINE: [[0.5, 0], [0.5, 1]]},
        "zones": {"right": {"points": [[0.6, 0], [1, 0], [1, 1], [0.6, 1]], "dwell_seconds": 1}},
        "ignore": [[[0, 0.8], [0.3, 0.8], [0.3, 1], [0, 1]]],
    }
    (folder / "c.yaml").write_text(yaml.safe_dump({"cameras": {CAMERA: camera}}))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1")
        done = tracklane(
            *("run", "--config", folder / "c.yaml", "--model", patch_model.folder, "--state-dir", folder),
            *("--out", folder / "out", "--save-video", "--snapshots", 50),
        )
    assert "red: 2 in, 2 out" in done.stdout
    return folder / "out"


def test_lines_and_zones_give_their_events_in_order(counted):
    events = read_lines(counted / f"{CAMERA}.events.jsonl")
    named = [(each["type"], each["name"], each.get("direction")) for each in events if "name" in each]
    visit = [(kind, "right", None) for kind in ("zone_entered", "dwell_exceeded", "zone_left")]
    assert named == [("line_crossed", LINE, "out"), *visit, ("line_crossed", LINE, "in")] * 2
    assert {each.get("label") for each in events} == {"red", None}
    assert next(each["seconds"] for each in events if each["type"] == "zone_left") == pytest.approx(
        1.4, abs=0.1
    )


def test_the_report_follows_the_times_in_the_names(counted, monkeypatch):
    monkeypatch.setenv("TZ", "CET-1")
    heading, *rows = csv.reader(io.StringIO(tracklane("report", counted, "--csv").stdout))
    assert heading == ["start", "camera", "kind", "name", "label", "in", "out", "coverage"]
    assert [row[:-1] for row in rows if row[2] == "line"] == [
        [f"2026-03-01T{hour}:00:00+01:00", f"'{CAMERA}", "line", f"'{LINE}", "red", *counts]
        for hour, counts in (("08", "01"), ("09", "10"), ("10", ["", ""]), ("11", "11"))
    ]
    watched = [3600 * float(row[-1]) for row in rows if row[2] == "line"]
    assert watched == pytest.approx([2, 2, 0, 4], abs=0.2)
    options = "--every", "1d", "--tz", "pacific/honolulu"
    days = [
        line.split() for line in tracklane("report", counted, *options).stdout.splitlines() if LINE in line
    ]
    assert [(row[0], row[3], *row[-3:-1]) for row in days] == [
        ("2026-02-28", CAMERA, "1", "1"),
        ("2026-03-01", CAMERA, "1", "1"),
    ]
    assert len(tracklane("report", counted, "--csv", "--since", "2026-03-01T11:00").stdout.splitlines()) == 3
    assert "tracklane run" in tracklane("report", counted.parent / "day", status=1).stderr


def test_the_video_and_the_snapshots_show_each_frames_own_boxes(counted):
    def is_boxed(image, frame):
        left, top, _, bottom = red_box(frame)
        edge = image[(top + bottom) // 2 - 30, left - 8 : left + 8].astype(int)
        return ((edge.max(axis=1) > 200) & (edge.min(axis=1) > 60) | (edge[:, 1] > 180)).any()

    with av.open(counted / f"{CAMERA}.annotated.mp4") as video:
        frames = [(frame.time, frame.to_ndarray(format="bgr24")) for frame in video.decode(video=0)]
    assert len(frames) == 2 * FRAMES and frames[0][1].shape == (HEIGHT, WIDTH, 3) and frames[-1][0] < 20
    assert all(is_boxed(frames[number][1], number) for number in (10, 40, 60, 190))

    events = read_lines(counted / f"{CAMERA}.events.jsonl")
    assert len(list((counted / "snapshots").iterdir())) == len(events)
    crossing = next(each for each in events if each["type"] == "line_crossed")
    snapshot = cv2.imread(str(counted / f"snapshots/{CAMERA}.{crossing['event_id']}.jpg"))
    assert is_boxed(snapshot, crossing["frame"]) and not is_boxed(snapshot, 50)


def test_snapshots_keep_within_their_limit_and_touch_nothing_else(patch_model, clip):
    Path("out/snapshots").mkdir(parents=True)
    Path("out/snapshots/mine.jpg").write_bytes(bytes(10**6))
    Path("out/snapshots/clip.old-1.jpg").write_bytes(bytes(10**5))
    options = "--out", "out", "--snapshots", 0.15, "--line", "a=.5,0,.5,1"
    tracklane("run", clip, "--model", patch_model.folder, *options)
    ours = {path.name: path.stat().st_size for path in Path("out/snapshots").glob("clip.*")}
    assert 10**5 < sum(ours.values()) <= 150_000 and Path("out/snapshots/mine.jpg").exists()
    assert (
        f"clip.{read_lines('out/clip.events.jsonl')[-1]['event_id']}.jpg" in ours
        and "clip.old-1.jpg" not in ours
    )


def test_a_report_from_redis_counts_a_recording_once(patch_model, clip, redis_url):
    options = "--redis", redis_url, "--line", "a=.5,0,.5,1", "--start-time", 0
    for _ in range(2):
        tracklane("run", clip, "--model", patch_model.folder, *options)
    done = tracklane("report", "--redis", redis_url, "--csv", "--tz", "UTC")
    assert done.stdout.splitlines()[1:] == ["1970-01-01T00:00:00+00:00,clip,line,a,red,1,1,0.0011"]
    assert not done.stderr


def test_an_interval_that_redis_has_trimmed_is_empty(client, redis_url):
    event = {"schema": 1, "camera": "door", "run": "r", "frame": 0, "event_id": "", "type": "zone_entered"}
    for minute in range(0, 120, 10):
        fields = {"data": json.dumps(event | {"time": 60 * minute, "name": "a", "label": "car"})}
        client.xadd(keys.events("door"), fields, maxlen=9, approximate=False)
    done = tracklane("report", "--redis", redis_url, "--camera", "door", "--csv", "--tz", "UTC")
    assert done.stdout.splitlines()[1:] == [
        "1970-01-01T00:00:00+00:00,door,zone,a,car,,,0.5",
        "1970-01-01T01:00:00+00:00,door,zone,a,car,6,0,0.8333",
    ]
    assert "no longer" in done.stderr
