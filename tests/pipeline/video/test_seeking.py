"""Finding the frame at a given time, in files and folders of every kind."""

from pathlib import Path

import cv2
import numpy as np
import pytest

from tests.support.patches import RATE, write_clip
from tracklane.pipeline.config.intake import make_camera
from tracklane.pipeline.domain.cameras import CameraOptions
from tracklane.pipeline.video.errors import VideoError
from tracklane.pipeline.video.recording import Recording
from tracklane.pipeline.video.seeking import frames_until


def numbered(frame):
    """A small picture that differs in every frame."""
    pixels = np.zeros((32, 64, 3), np.uint8)
    return cv2.putText(pixels, str(frame), (0, 24), cv2.FONT_HERSHEY_SIMPLEX, 0.9, (255, 255, 255), 2)


def write(path, frames=250, first=0, **options):
    Path(path).parent.mkdir(exist_ok=True)
    return write_clip(Path(path), frames, size=(32, 64), draw=lambda n: numbered(first + n), **options)


def assert_finds(source, numbers):
    """Seeking gives the frames that playing does, and decodes little."""
    camera = make_camera("door", str(source), CameraOptions())
    played = list(Recording(camera.source))
    for expected in (played[number] for number in numbers):
        *earlier, found = frames_until(camera, expected.pts + 0.01)
        assert found.pts == pytest.approx(expected.pts, abs=0.002) and len(earlier) < 3 * RATE
        assert (found.image.to_ndarray(format="gray") == expected.image.to_ndarray(format="gray")).all()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {}),
        ("a.mp4", {"bf": "3", "x264-params": "open-gop=1:b-adapt=0"}),
        ("a.mkv", {"codec": "libx265", "bf": "3", "x265-params": "log-level=none", "preset": "ultrafast"}),
        ("a.avi", {"codec": "mpeg4", "bf": "2"}),
        ("a.flv", {"bf": "3"}),
        ("a.ts", {"bf": "3", "x264-params": "open-gop=1:b-adapt=0"}),
        ("a.h264", {"bf": "3"}),
    ],
)
def test_the_frame_at_a_time_is_the_one_that_playing_gives(name, options):
    assert_finds(write(name, **options), [0, 1, 24, 25, 26, 124, 125, 201, 249])


def test_timestamps_that_start_again():
    parts = [write(f"{first}.ts", 125, first).read_bytes() for first in (0, 125)]
    Path("joined.ts").write_bytes(b"".join(parts))
    assert_finds("joined.ts", [100, 130, 240])


@pytest.mark.parametrize("names", [("1.mp4", "2.mkv"), ("20260301_083000.mp4", "20260301_093000.mp4")])
def test_a_folder_of_recordings(names):
    for number, name in enumerate(names):
        write(f"site/{name}", 125, 125 * number)
    assert_finds("site", [0, 124, 125, 240])


def test_a_folder_of_frames():
    Path("site").mkdir()
    for number in range(100):
        cv2.imwrite(f"site/{number}.png", numbered(number))
    assert_finds("site", [0, 90])


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_a_time_past_the_end_is_refused(name):
    camera = make_camera("door", str(write(name, 50)), CameraOptions())
    assert list(frames_until(camera, 2))[-1].pts == pytest.approx(1.96)
    with pytest.raises(VideoError, match=r"no frame at 83 s: the last before that is at 1\.96 s"):
        list(frames_until(camera, 83))
