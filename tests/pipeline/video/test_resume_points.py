"""A recording that is resumed gives the frames that playing through it gives."""

from pathlib import Path

import msgspec
import pytest

from tests.support.patches import ENCODINGS, picture, write_clip
from tracklane.pipeline.domain.cameras import CameraOptions
from tracklane.pipeline.domain.status import ResumePoint
from tracklane.pipeline.video import selection
from tracklane.pipeline.video.errors import VideoError
from tracklane.pipeline.video.recording import Recording
from tracklane.pipeline.video.selection import select_frames


@pytest.fixture(autouse=True)
def _frequent_resume_points(monkeypatch):
    monkeypatch.setattr(selection, "RESUME_POINT_FRAMES", 40)


def play(location, options, start=None):
    recording = Recording(str(location), 2, start=start and start.keyframe)
    selected = list(select_frames(recording, options, start))
    seen = [
        (each.number, round(each.frame.pts, 6), each.detect, each.motion and each.motion.cells.tobytes())
        for each in selected
    ]
    stored = [msgspec.json.encode(each.resume_point) for each in selected if each.resume_point]
    return seen, recording.faults, [msgspec.json.decode(text, type=ResumePoint) for text in stored]


def assert_resumes_alike(location, options):
    whole, faults, resume_points = play(location, options)
    assert len(resume_points) >= 2
    for resume_point in resume_points:
        assert play(location, options, resume_point)[:2] == (whole[resume_point.frame :], faults)
    return whole, resume_points


@pytest.mark.parametrize(
    ("file", "encoding", "options"),
    [
        ("a.mp4", {}, {}),
        ("a.ts", {"bf": "3", "x264-params": "open-gop=1"}, {"detect_every": 7}),
        ("a.mkv", ENCODINGS["hevc"] | {"bf": "3"}, {"max_fps": 7}),
    ],
)
def test_going_on_from_a_resume_point_gives_what_playing_through_does(file, encoding, options):
    whole, _ = assert_resumes_alike(write_clip(Path(file), 120, **encoding), CameraOptions(**options))
    if "detect_every" in options:
        assert [number for number, _, detect, _ in whole if detect] == list(range(0, 120, 7))


def test_in_a_folder_with_a_broken_file(clip):
    Path("day").mkdir()
    for name, content in (("1.mp4", clip.read_bytes()), ("2.mp4", b"junk"), ("3.mp4", clip.read_bytes())):
        Path("day", name).write_bytes(content)
    _, resume_points = assert_resumes_alike("day", CameraOptions())
    assert resume_points[-1].keyframe.file == "3.mp4" and resume_points[-1].keyframe.faults
    Path("day/3.mp4").unlink()
    with pytest.raises(VideoError, match=r"3\.mp4.* is gone"):
        play("day", CameraOptions(), resume_points[-1])


def test_a_clock_in_the_picture_is_not_forgotten(monkeypatch):
    monkeypatch.setattr(selection, "RESUME_POINT_FRAMES", 200)
    still = picture(0)

    def draw(frame):
        pixels = still.copy()
        pixels[10:26, 600:616] = frame // 5 * 97 % 256
        return pixels

    whole, resume_points = assert_resumes_alike(write_clip(Path("a.mp4"), 500, draw=draw), CameraOptions())
    assert resume_points[0].restless_cells and sum(detect for _, _, detect, _ in whole[200:400]) <= 4
