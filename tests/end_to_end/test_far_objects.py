"""Objects that are too small for the model in the whole view are tracked, in every way of running."""

import contextlib
import itertools

import msgspec
import numpy as np
import pytest

import tracklane
from tests.api.test_track import assert_equals_run
from tests.support.hota import hota, read_labels, tracks_in
from tests.support.patches import overlap, texture, write_clip
from tests.support.servers import ffmpeg
from tests.support.students import write_short_sighted
from tracklane.engines.bundle import Bundle
from tracklane.pipeline.domain.cameras import CameraOptions
from tracklane.pipeline.domain.stage_messages import PackedMotion, decode_request, encode
from tracklane.pipeline.stages.decoder.requests import Route
from tracklane.pipeline.video import selection
from tracklane.pipeline.video.recording import Recording

FRAMES, STOPS_AT = 50, 30


def stripe(frame):
    left = 1200 + 4 * min(frame, STOPS_AT)
    return [left, 300, left + 4, 348]


@pytest.fixture(scope="module")
def far_clip(tmp_path_factory):
    """A green figure walks and stops. Its red stripe is so thin that it blurs away in the whole view."""
    ground = texture(1080, 1920, 0) + np.full(3, 150, np.uint8)

    def draw(frame):
        left, top, right, bottom = stripe(frame)
        pixels = ground.copy()
        pixels[top:bottom, left - 10 : right + 10] = texture(48, 24, 1) + np.uint8([0, 70, 0])
        pixels[top:bottom, left:right] = 255, 0, 0
        return pixels

    path = tmp_path_factory.mktemp("far") / "far.mp4"
    return write_clip(path, FRAMES, size=(1080, 1920), draw=draw, rate=10, preset="ultrafast", g="10")


def test_a_far_object_is_one_track_from_the_first_frame_and_after_it_stops(far_clip, patch_model):
    objects = [result.objects for result in tracklane.track(far_clip, patch_model.folder)]
    assert len({each.id for (each,) in objects}) == 1
    assert all(
        abs(each.box[0] - stripe(frame)[0]) < 5
        for frame, (each,) in enumerate(objects[:STOPS_AT])
        if frame > 6
    )
    assert overlap(objects[-1][0].box, stripe(FRAMES)) > 0.5


def test_run_gives_what_track_does(far_clip, patch_model):
    assert_equals_run(far_clip, patch_model.folder)


def test_a_live_camera_finds_it_too(far_clip, patch_model):
    with contextlib.closing(tracklane.track(far_clip, patch_model.folder, loop=True)) as results:
        assert any(result.objects for result in itertools.islice(results, 3 * FRAMES))


def test_a_resumed_recording_gets_the_same_crops(far_clip, patch_model, monkeypatch):
    monkeypatch.setattr(selection, "RESUME_POINT_FRAMES", 20)

    def play(start):
        recording = Recording(str(far_clip), start=start and start.keyframe)
        frames = selection.select_frames(
            recording, CameraOptions(), start, lambda: patch_model.manifest.input
        )
        return [
            (each.resume_point, each.detect, each.crops, PackedMotion.pack(each.motion)) for each in frames
        ]

    whole = play(None)
    point = whole[20][0]
    resumed = play(msgspec.json.decode(msgspec.json.encode(point), type=type(point)))
    assert all(crops for _, _, crops, _ in whole) and resumed[1:] == whole[21:]


def test_a_student_gets_no_crops(patch_model):
    student = Bundle.open(write_short_sighted(patch_model, "student"))
    assert Route(patch_model, None, ()).crop_input and not Route(student, patch_model, ()).crop_input


def test_messages_from_before_crops_are_read():
    request = {"camera": "a", "added": 0, "ticket": [1, 2], "content": [4, 4], "classes": [], "queued": 0.0}
    assert decode_request(encode(request)).crops == []
    assert msgspec.msgpack.decode(encode([2, bytes(16)]), type=PackedMotion).unpack().cells.shape == (2, 2, 2)


def test_people_in_a_small_part_of_a_4k_picture(shared_data, yolox):
    small = "scale=320:240,pad=3840:2160:600:1200:gray"
    ffmpeg(
        "-i",
        shared_data / "video/TUD-Campus.mp4",
        "-vf",
        small,
        "-preset",
        "ultrafast",
        "-crf",
        18,
        "far.mp4",
    )
    labels = read_labels(shared_data / "video/TUD-Campus.gt.txt")
    labels[:, 2:6] = labels[:, 2:6] / 2 + (600, 1200, 0, 0)
    results = tracklane.track("far.mp4", yolox.folder, classes=["person"])
    # Without crops it finds nobody. The video alone scores about 50.
    assert hota((labels, tracks_in(msgspec.to_builtins(result.message) for result in results))) > 45
