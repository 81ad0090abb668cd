"""One run, through a real RTSP server, while its cameras go wrong in every way at once."""

import contextlib
import re
from itertools import pairwise
from pathlib import Path
from urllib.parse import quote

from tests.support.commands import (
    Background,
    fetch,
    newest,
    numbers,
    read_stream,
    tracklane,
    wait_for_object,
    with_label,
)
from tests.support.network import Link
from tests.support.patches import BLUE_BOX, ENCODINGS, RATE, overlap, write_clip
from tests.support.servers import ffmpeg, free_port, publishing, rtsp_server, wait_for
from tracklane.pipeline.transport.connection import connect


def states(client, name):
    """A camera's changes of state, each with its reason."""
    events = read_stream(client, name, "events")
    return [
        (each["type"].removeprefix("camera_"), each.get("reason"))
        for each in events
        if "camera" in each["type"]
    ]


def assert_unbroken(client, name):
    messages = read_stream(client, name)
    assert numbers(messages) == list(range(len(messages)))
    assert all(a["pts"] < b["pts"] for a, b in pairwise(messages))
    return messages


def test_each_fault_is_named_and_got_over_while_the_other_cameras_go_on(patch_model, clip, tmp_path):
    causes = {
        "down": "refused|ended",
        "silent": "no answer",
        "stalled": "stalled",
        "rebooted": "no answer|refused",
    }
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(rtsp_server(tmp_path))
        stack.enter_context(publishing(clip, f"{server}/camera"))
        links = {name: stack.enter_context(Link(server)) for name in (*causes, "steady", "lossy")}
        for name in ("down", "silent"):
            links[name].fail(name)
        cameras = (f"{name}={link.url}/camera" for name, link in links.items())
        run = stack.enter_context(Background("run", *cameras, "--model", patch_model.folder))
        client = connect(run.redis_url)
        for name in ("steady", "stalled", "rebooted", "lossy"):
            wait_for_object(client, name, "blue")
        for name in ("stalled", "rebooted"):
            links[name].fail(name)
        # The middle of each keyframe is lost.
        links["lossy"].tamper = lambda packet: None if packet[12] & 31 == 28 and packet[13] == 5 else packet

        # A stall ends as it is noticed, which may fall between two looks of the display.
        wait_for(lambda: any(state == "offline" for state, _ in states(client, "stalled")))
        for name in ("down", "silent", "rebooted"):
            run.wait_for_line(f"{name} is offline: .*({causes[name]})")
        run.wait_for_line("lossy is degraded: .*damaged")
        shown = tracklane("status").stdout
        assert all(
            re.search(f"{name} +offline: .*({causes[name]})", shown)
            for name in ("down", "silent", "rebooted")
        )
        links["lossy"].tamper = None
        for link in links.values():
            link.mend()
        for name in links:
            wait_for_object(client, name, "blue")
            messages = assert_unbroken(client, name)
            assert len({item["id"] for each in messages for item in with_label(each, "blue")}) == 1, name

        for name, cause in causes.items():
            *_, (offline, reason), online = states(client, name)
            assert (offline, online) == ("offline", ("online", None)) and re.search(cause, reason)
        assert [state for state, _ in states(client, "lossy")] == ["online", "degraded", "online"]
        assert states(client, "steady") == [("online", None)]
        steady = read_stream(client, "steady")
        assert all(b["pts"] - a["pts"] < 1.5 / RATE for a, b in pairwise(steady[1:]))


def test_passwords_work_however_they_are_given_and_never_show(
    patch_model, clip, tmp_path, monkeypatch, request
):
    port, passwords = free_port(), ("s3cr@t#%41/:x", "s3cr%41")
    monkeypatch.setenv("DOOR_PASSWORD", passwords[0])
    (tmp_path / "open").mkdir()
    stack = contextlib.ExitStack()
    request.addfinalizer(stack.close)
    server = stack.enter_context(rtsp_server(tmp_path / "open"))
    stack.enter_context(publishing(clip, f"{server}/camera"))
    link = stack.enter_context(Link(server, password=passwords[0]))
    door, yard = f"{link.url.removeprefix('rtsp://')}/camera", f"127.0.0.1:{port}/camera"
    right = {
        "variable": f"rtsp://admin:${{DOOR_PASSWORD}}@{door}",
        "raw": f"rtsp://admin:{passwords[0]}@{door}",
        "encoded": f"rtsp://admin:{quote(passwords[0], safe='')}@{door}",
        "ambiguous": f"rtsp://admin:{passwords[1]}@{yard}",
    }
    cameras = [
        f"{name}={source}" for name, source in {**right, "wrong": f"rtsp://admin:s3cr@t/no@{yard}"}.items()
    ]
    with contextlib.ExitStack() as stack:
        run = stack.enter_context(
            Background("run", *cameras, "--model", patch_model.folder, "--port", 0, "--out", "out")
        )
        client = connect(run.redis_url)
        run.wait_for_line("wrong is offline: Connection refused")
        stack.enter_context(
            publishing(clip, f"{stack.enter_context(rtsp_server(tmp_path, port, passwords[1]))}/camera")
        )
        for name in right:
            wait_for_object(client, name, "red")
        wait_for(lambda: "password is refused" in states(client, "wrong")[-1][1])

        exported = tracklane("config", "export")
        assert (
            f"rtsp://admin:${{RAW_PASSWORD}}@{door}" in exported.stdout and "RAW_PASSWORD" in exported.stderr
        )
        shown = [run.output, tracklane("status").stdout, tracklane("camera", "list").stdout]
        shown += [exported.stdout, exported.stderr, fetch(run.wait_for_line(r"Metrics: (\S+)")[1])]
        shown += [str(child.cmdline()) for child in run.children()]
        shown += [file.read_text("latin-1") for file in Path("out").iterdir()]
        assert "refused" in shown[1] and not any("s3cr" in text for text in shown)


def test_a_camera_changes_its_size_and_then_its_codec(patch_model, clip, tmp_path):
    ffmpeg("-i", clip, "-c", "copy", "large.ts")
    ffmpeg("-i", clip, "-c:v", "libx264", "-bf", 0, "-g", 25, "-s", "320x180", "small.ts")
    Path("both.ts").write_bytes(Path("large.ts").read_bytes() + Path("small.ts").read_bytes())
    hevc = write_clip(Path("hevc.mp4"), **ENCODINGS["hevc"])
    with (
        rtsp_server(tmp_path) as server,
        Background("run", f"door={server}/door", "--model", patch_model.folder) as run,
    ):
        client = connect(run.redis_url)
        run.wait_for_line("door is offline")
        with publishing("both.ts", f"{server}/door"):
            wait_for(lambda: newest(client, "door").get("width") == 320)
            wait_for_object(client, "door", "blue")
        with publishing(hevc, f"{server}/door"):
            wait_for(lambda: [state for state, _ in states(client, "door")].count("online") == 2)
            wait_for_object(client, "door", "blue")
        messages = assert_unbroken(client, "door")

    assert [a["width"] for a, b in pairwise(messages) if a["width"] != b["width"]] == [640, 320]
    blues = [(item, 640 / each["width"]) for each in messages for item in with_label(each, "blue")]
    assert all(overlap([side * scale for side in item["box"]], BLUE_BOX) > 0.8 for item, scale in blues)
    assert len({item["id"] for item, _ in blues}) == 1
