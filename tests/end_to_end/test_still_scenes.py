"""Cameras that are mostly still, through the whole pipeline."""

import json
from pathlib import Path

import tracklane as api
from tests.support.commands import Background, fetch, numbers, read_lines, tracklane, wait_for_frames
from tests.support.patches import RATE
from tests.support.quiet import CONSTANT_QUALITY, CONSTANT_RATE, write_quiet
from tests.support.servers import publishing, rtsp_server, wait_for
from tracklane.pipeline.transport.connection import connect

VISITS = [(104, 120, 30), (225, 250, 40)]
"""One comes and goes between two keyframes, and the other exactly at them."""


def visits_in(messages):
    """Returns the first and the last frame of each track."""
    frames = {}
    for message in messages:
        for item in message["objects"]:
            frames.setdefault(item["id"], []).append(message["frame"])
    return [(each[0], each[-1]) for each in frames.values()]


def test_a_recording_loses_no_visitor_and_gives_the_same_in_both_interfaces(patch_model):
    clip = write_quiet(Path("yard.mp4"), 330, VISITS)
    tracklane("run", clip, "--model", patch_model.folder, "--classes", "red", "--out", "out")
    published = read_lines("out/yard.jsonl")
    assert numbers(published) == list(range(330))
    assert [first for first, _ in visits_in(published)] == [first for first, _, _ in VISITS]

    results = list(api.track(clip, model=patch_model.folder, classes=["red"]))
    assert [[list(item.box) for item in each.objects] for each in results] == [
        [item["box"] for item in each["objects"]] for each in published
    ]


def test_live_cameras_report_each_visitor_promptly_and_say_what_would_save_decoding(patch_model, tmp_path):
    frames = 275
    steady = write_quiet(Path("steady.mp4"), frames, VISITS[:1], **CONSTANT_QUALITY)
    wasteful = write_quiet(Path("wasteful.mp4"), 250, **CONSTANT_RATE)
    with (
        rtsp_server(tmp_path) as server,
        publishing(steady, url := f"{server}/steady"),
        Background(
            "run", f"steady={url}", "--model", patch_model.folder, "--classes", "red", "--port", 0
        ) as run,
    ):
        client, page = connect(run.redis_url), run.wait_for_line(r"Metrics: (\S+)/metrics")[1]
        wait_for_frames(client, "steady", 1)
        tracklane("camera", "add", "wasteful", wasteful, "--loop")

        def decodings():
            return {each["name"]: each["still_decoding"] for each in json.loads(fetch(f"{page}/api/cameras"))}

        wait_for(lambda: decodings() == {"steady": "skipped", "wasteful": "noisy"})
        messages = wait_for_frames(client, "steady", frames + RATE)
        shown = tracklane("status").stdout
    assert numbers(messages) == list(range(len(messages)))
    lengths = [last - first + 1 for first, last in visits_in(messages)]
    assert lengths and max(lengths) >= 8, "the visitor stays for 16 frames"
    assert "wasteful is decoded even while it is still" in shown and "variable bit rate" in shown
    assert "steady is decoded" not in shown
