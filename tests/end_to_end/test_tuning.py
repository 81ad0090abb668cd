"""Tuning a live camera and a recording while they run."""

import base64
import io
import json
from pathlib import Path

import yaml
from PIL import Image

from tests.support.commands import Background, event_types, fetch, newest, read_stream, tracklane, with_label
from tests.support.servers import ffmpeg, free_port, publishing, rtsp_server, wait_for
from tests.support.variants import assert_no_gap
from tracklane.pipeline.transport.connection import connect

GATE = [[0.5, 0.0], [0.5, 1.0]]
TUNED = {
    "aspect": "2:1",
    "anchor": "centre",
    "min_score": {"red": 0.6},
    "max_size": 0.9,
    "lines": {"gate": {"points": GATE, "classes": ["red"]}},
    "ground": {"points": [[0, 1], [1, 1], [1, 0], [0, 0]], "metres": [[0, 0], [20, 0], [20, 10], [0, 10]]},
}
OVER_BLUE = [[0.05, 0.75], [0.2, 0.75], [0.2, 0.93], [0.05, 0.93]]


def shape_of_preview(api, camera):
    """Returns the width over the height of a camera's picture in the web view, or None until it has one."""
    if body := fetch(f"{api}/picture?camera={camera}"):
        width, height = Image.open(io.BytesIO(base64.b64decode(json.loads(body)["jpeg"]))).size
        return width / height
    return None


def test_every_setting_changes_without_a_gap_a_reconnect_or_a_restart(patch_model, clip, tmp_path):
    def write(defaults, **settings):
        cameras = {name: {"source": source, **settings} for name, source in sources.items()}
        file = {"model": str(patch_model.folder), "defaults": defaults, "cameras": cameras}
        Path("c.yaml").write_text(yaml.safe_dump(file))
        return cameras

    def wait_until_both_show(condition):
        wait_for(lambda: all(condition(newest(client, name)) for name in sources))

    ffmpeg("-stream_loop", 499, "-i", clip, "-c", "copy", "long.mp4")
    kept = {"keep_frames": 10**6}
    with rtsp_server(tmp_path) as url, publishing(clip, f"{url}/door"):
        sources = {"door": f"{url}/door", "long": str(Path("long.mp4").absolute())}
        write(kept, lines={"gate": GATE})
        with Background("run", "--config", "c.yaml", "--port", 0, "--redis-port", free_port()) as run:
            client, api = connect(run.redis_url), run.wait_for_line(r"Web view: (\S+)")[1] + "/api"
            wait_for(lambda: all("line_crossed" in event_types(client, name) for name in sources))
            runs = [newest(client, name)["run"] for name in sources]

            write(kept | {"min_size": {"blue": 0.3}}, **TUNED)
            wait_until_both_show(
                lambda each: [item.get("position") is None for item in each["objects"]] == [False]
            )
            write(kept, **TUNED)
            wait_until_both_show(lambda each: with_label(each, "blue"))
            cameras = write(kept, **TUNED, ignore={"poster": OVER_BLUE})
            wait_until_both_show(lambda each: not with_label(each, "blue"))

            wait_for(lambda: [shape_of_preview(api, name) for name in sources] == [2, 2])
            assert yaml.safe_load(tracklane("config", "export").stdout)["cameras"] == cameras
            before = {name: event_types(client, name).count("line_crossed") for name in sources}
            listed = json.loads(fetch(f"{api}/cameras"))
            assert [(each["run"], each["reconnects"]) for each in listed] == [(each, 0) for each in runs]
            for each in listed:
                name = each["name"]
                assert sum(each["lines"]["gate"]["red"].values()) >= before[name] > 0
                assert_no_gap(read_stream(client, name))
                events = read_stream(client, name, "events")
                assert [event["label"] for event in events if event["type"] == "track_ended"] == ["blue"] * 2
