"""Pixels that are not square: the tags that say so, and the camera's setting that overrides them."""

import itertools
from pathlib import Path

import cv2
import pytest

from tests.support.live import frames_of, receiver_of, watch
from tests.support.patches import write_turned
from tests.support.servers import ffmpeg, publishing
from tracklane.engines.manifest import InputSpec, Size
from tracklane.pipeline.video.live import LiveStream
from tracklane.pipeline.video.recording import Recording
from tracklane.training.footage import read_pictures
from tracklane.training.specialise.frames import gather
from tracklane.training.specialise.run_directory import RunKey, open_run_directory

STORED = Size(96, 64)


def write_tagged(name, pixel_aspect="1", *options):
    """Writes five frames of `STORED` pixels, whose codec states `pixel_aspect`."""
    source = f"testsrc=s=64x96:d=0.2,setsar={pixel_aspect}:max=1000"
    ffmpeg("-f", "lavfi", "-i", source, "-pix_fmt", "yuv420p", *options, name)
    return name


def display_sizes(frames):
    return [size for size, _ in itertools.groupby(frame.display_size for frame in frames)]


@pytest.mark.parametrize(
    ("name", "tag", "expected"),
    [
        ("a.mp4", "2", Size(96, 128)),
        ("a.h264", "2/3", Size(144, 64)),
        ("a.ts", "0", STORED),
        ("a.mkv", "100", STORED),
    ],
)
def test_the_tag_stretches_one_side_unless_it_is_absurd(name, tag, expected):
    frames = list(Recording(write_tagged(name, tag)))
    assert display_sizes(frames) == [expected]
    assert {frame.size for frame in frames} == {STORED}


@pytest.mark.parametrize("name", ["b.mp4", "b.mkv", "b.avi"])
def test_the_container_overrides_the_codec(name):
    ffmpeg("-i", write_tagged("a.mp4", "3", "-bf", "0"), "-c", "copy", "-aspect", "4:3", name)
    assert display_sizes(Recording(name)) == [Size(96, 128)]


def test_a_tag_that_changes_midway_is_followed():
    parts = [write_tagged(f"{tag}.h264", tag, "-bf", "0") for tag in "12"]
    Path("both.h264").write_bytes(b"".join(Path(part).read_bytes() for part in parts))
    assert display_sizes(Recording("both.h264")) == [STORED, Size(96, 128)]


def test_the_tag_is_of_the_stored_picture_and_the_setting_of_the_upright_one():
    turned = str(write_turned(write_tagged("a.mp4", "2"), Path("turned.mp4"), 1))
    assert display_sizes(Recording(turned)) == [Size(128, 96)]
    assert display_sizes(Recording(turned, aspect=2.0)) == [Size(64, 128)]


def test_an_rtsp_cameras_tag(server):
    with publishing(write_tagged("a.mp4", "2", "-bf", "0"), f"{server}/squeezed"):
        assert display_sizes(frames_of(watch(f"{server}/squeezed"), 12)) == [Size(96, 128)]


def test_a_live_camera_follows_its_setting_from_frame_to_frame():
    settings = {}
    receiver = receiver_of(Path(write_tagged("a.mp4", "2", "-bf", "0")))
    frames = iter(LiveStream(receiver, aspect=lambda: settings.get("aspect")))
    assert next(frames).display_size == Size(96, 128)
    settings["aspect"] = 1.0
    assert next(frames).display_size == Size(96, 96)


@pytest.mark.parametrize(("aspect", "shape"), [(None, (48, 64, 3)), (2.0, (32, 64, 3))])
def test_footage_for_calibration_has_its_true_shape(aspect, shape):
    pictures = read_pictures(write_tagged("a.mp4", "2"), 2, InputSpec("letterbox", (Size(64, 64),)), aspect)
    assert {picture.shape for picture in pictures} == {shape}


@pytest.mark.parametrize(("aspect", "shape"), [(None, (96, 128, 3)), (2.0, (96, 192, 3))])
def test_footage_for_a_student_has_its_true_shape(aspect, shape):
    with open_run_directory(Path("out"), RunKey("a.mp4", "teacher", (), aspect), 0) as directory:
        files = gather(write_tagged("a.mp4", "2"), False, directory, 600)
    assert {cv2.imread(str(file)).shape for file in files} == {shape}
