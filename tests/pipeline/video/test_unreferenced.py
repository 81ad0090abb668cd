"""Skipping the frames that nothing refers to keeps every frame, its time, and all the other pictures."""

from pathlib import Path

import numpy as np
import pytest
from av.video.reformatter import VideoReformatter

import tracklane
from tests.support.motion import shifts_under
from tests.support.patches import FRAMES, RATE, red_box, write_clip
from tests.support.quiet import CONSTANT_QUALITY, shows_red, write_quiet
from tests.support.servers import ffmpeg
from tracklane.engines.manifest import InputSpec, Size
from tracklane.pipeline.domain.cameras import Camera, CameraOptions
from tracklane.pipeline.video import deblocking, unreferenced
from tracklane.pipeline.video.motion import MotionMeter
from tracklane.pipeline.video.recording import Recording
from tracklane.pipeline.video.selection import open_recording, select_frames
from tracklane.pipeline.video.still.scene import StillScene

H264 = {"bf": "3", "preset": "veryfast", "x264-params": "b-adapt=0"}
NO_B_FRAMES = {"preset": "veryfast"}
OPEN_GOP = {**H264, "x264-params": "b-adapt=0:open-gop=1"}
_X265 = "log-level=none:bframes=3:b-adapt=0"
HEVC = {"codec": "libx265", "preset": "ultrafast", "x265-params": _X265}
LAYERED_HEVC = {**HEVC, "x265-params": f"{_X265}:temporal-layers=3"}


def same_pixels(first, second):
    return np.array_equal(first.image.to_ndarray(), second.image.to_ndarray())


def summary(frames):
    return [(round(each.pts, 6), each.keyframe, each.decoded.skipped) for each in frames]


@pytest.fixture(autouse=True)
def _thin_small_pictures(monkeypatch):
    monkeypatch.setattr(unreferenced, "_MIN_PIXELS", 0)


@pytest.fixture(scope="module", params=[H264, NO_B_FRAMES], ids=["B-frames", "no B-frames"])
def video(tmp_path_factory, request):
    return str(write_clip(tmp_path_factory.mktemp("video") / "clip.mp4", **request.param))


@pytest.mark.parametrize(
    ("name", "encoding", "least_skipped"),
    [
        ("a.mp4", OPEN_GOP, 25),
        ("a.ts", {**H264, "rate": 60}, 25),
        ("a.mkv", HEVC, 25),
        ("a.ts", HEVC, 25),
        ("a.mp4", LAYERED_HEVC, 25),
        ("a.ts", NO_B_FRAMES, 4),
        ("a.mp4", {**HEVC, "x265-params": "log-level=none:bframes=0"}, 4),
    ],
    ids=["open GOP", "60 fps", "HEVC", "HEVC with start codes", "HEVC in layers", "tails", "HEVC's tails"],
)
def test_only_the_pixels_of_skipped_frames_differ(name, encoding, least_skipped):
    clip = str(write_clip(Path(name), 60, **encoding))
    whole, frames = list(Recording(clip)), list(recording := Recording(clip, thin=True))
    assert recording.faults == [] and not any(frame.decoded.damaged for frame in frames)
    assert [(each.pts, each.keyframe) for each in frames] == [(each.pts, each.keyframe) for each in whole]
    assert sum(frame.decoded.skipped for frame in frames) >= least_skipped
    by_time = {round(frame.pts, 4): frame for frame in whole}
    assert all(same_pixels(frame, by_time[round(frame.image_pts, 4)]) for frame in frames)

    assert summary(Recording(clip, threads=4, thin=True)) == summary(frames)
    start = next(number for number, frame in enumerate(frames) if number and frame.keyframe)
    resumed = Recording(clip, start=frames[start].keyframe, thin=True)
    assert summary(resumed) == summary(frames[start:])


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("a.avi", H264),
        ("a.h264", H264),
        ("a.mp4", {**H264, "rate": 12}),
        ("a.ts", {**H264, "flags": "+ildct"}),
        ("a.mp4", {"intra-refresh": "1", "g": "8"}),
    ],
    ids=["guessed times", "no times", "low rate", "interlaced", "rolling refresh"],
)
def test_some_streams_are_decoded_whole(name, encoding):
    frames = list(Recording(str(write_clip(Path(name), 20, **encoding)), thin=True))
    assert [frame.decoded.skipped for frame in frames] == [False] * 20


def test_frames_that_an_edit_list_cuts_off_stay_out(video):
    ffmpeg("-ss", 0.42, "-i", video, "-t", 1, "-c", "copy", "cut.mp4")
    whole, frames = list(Recording("cut.mp4")), list(Recording("cut.mp4", thin=True))
    assert [frame.pts for frame in frames] == [frame.pts for frame in whole]


def test_timestamps_that_start_again_lose_no_frame(video):
    ffmpeg("-i", video, "-c", "copy", "once.ts")
    Path("twice.ts").write_bytes(2 * Path("once.ts").read_bytes())
    whole, frames = list(Recording("twice.ts")), list(Recording("twice.ts", 4, thin=True))
    assert [frame.pts for frame in frames] == [frame.pts for frame in whole]


def test_skipped_frames_get_their_share_of_the_motion(video):
    meter = MotionMeter()
    _, *fields = [meter.measure(frame) for frame in Recording(video, thin=True)]
    shifts = [shifts_under(field, red_box(number))[0, 0] for number, field in enumerate(fields)]
    steps = np.diff([red_box(number)[0] for number in range(FRAMES)])
    assert np.abs(shifts - steps).mean() < 0.7


def test_once_pixels_are_asked_for_all_are_decoded_and_the_same_frames_count_as_skipped(video):
    frames, own = [], []
    for frame in Recording(video, thin=True):
        frames.append(frame)
        own.append(frame.with_own_image())
    assert summary(frames) == summary(Recording(video, thin=True))
    assert None in own[:25] and not any(frame.decoded.damaged for frame in frames)
    assert all(map(same_pixels, own[25:], list(Recording(video))[25:]))


@pytest.mark.parametrize(
    ("options", "skips", "least_detected"),
    [
        ({}, True, FRAMES / RATE),
        ({"detect_every": 1}, False, FRAMES),
        ({"max_fps": 12.5}, False, FRAMES / RATE),
    ],
    ids=str,
)
def test_the_detector_never_gets_a_stand_in(video, options, skips, least_detected):
    camera = Camera(name="a", source=video, live=False, options=CameraOptions(**options))
    recording = open_recording(camera, 1, InputSpec("letterbox", (Size(320, 320),)))
    selected = list(select_frames(recording, camera.options))
    detected = [each.frame for each in selected if each.detect]
    assert any(each.frame.decoded.skipped for each in selected) == skips
    assert len(detected) >= least_detected and not any(frame.decoded.skipped for frame in detected)


def test_a_damaged_and_truncated_file_gives_the_same_frames_and_is_reported(video):
    data = bytearray(Path(video).read_bytes())
    data[len(data) // 3 : len(data) // 3 + 2000] = bytes(2000)
    Path("broken.mp4").write_bytes(data[: len(data) * 7 // 8])
    whole, frames = list(Recording("broken.mp4")), list(recording := Recording("broken.mp4", thin=True))
    assert {frame.pts for frame in frames} >= {frame.pts for frame in whole}
    assert any(frame.decoded.damaged for frame in frames) and "truncated" in recording.faults[0]


@pytest.mark.parametrize("b_frames", ["0", "3"])
def test_a_still_scene_is_left_undecoded_all_the_same_and_loses_no_visit(b_frames):
    visits = [(105, 115, 18), (205, 240, 24)]
    path = str(write_quiet(Path("quiet.mp4"), 300, visits, **CONSTANT_QUALITY | {"bf": b_frames}))
    whole = list(Recording(path))
    frames, threaded = (list(Recording(path, threads, scene=StillScene(), thin=True)) for threads in (1, 3))
    assert [frame.pts for frame in frames] == [frame.pts for frame in whole]
    assert summary(frames) == summary(threaded)
    assert sum(frame.decoded.repeated for frame in frames) > 60
    pairs = zip(frames, whole, strict=True)
    assert all(shows_red(ours) == shows_red(true) for ours, true in pairs if not ours.decoded.skipped)


def assert_images_are_true(video, model):
    results, scaler = tracklane.track(video, model.folder), VideoReformatter()
    for result, frame in zip(results, Recording(video), strict=True):
        assert np.array_equal(result.image, frame.scaled(scaler, frame.size, "rgb24"))


def test_a_result_has_its_own_image(video, patch_model):
    assert_images_are_true(video, patch_model)


def test_a_result_has_its_true_image_although_hevc_went_without_loop_filters(patch_model, monkeypatch):
    monkeypatch.setattr(deblocking, "_MIN_DOWNSCALE", 2)
    video = str(write_clip(Path("a.mp4"), 30, **HEVC, crf="10"))
    assert next(iter(Recording(video, model_input=patch_model.manifest.input))).decoded.rough
    assert_images_are_true(video, patch_model)
