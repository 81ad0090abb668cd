from pathlib import Path

import msgspec
import pytest

from tests.support.patches import ENCODINGS, picture, write_clip
from tracklane.pipeline.domain.cameras import CameraOptions
from tracklane.pipeline.domain.status import ResumePoint
from tracklane.pipeline.stages.decoder import recording_worker
from tracklane.pipeline.stages.decoder.recording_worker import weigh
from tracklane.pipeline.video.errors import VideoError
from tracklane.pipeline.video.recording import Recording


@pytest.fixture(autouse=True)
def _frequent_bookmarks(monkeypatch):
    monkeypatch.setattr(recording_worker, "BOOKMARK_FRAMES", 40)


def play(location, options, start=None):
    recording = Recording(str(location), 2, start=start and start.keyframe)
    weighed = list(weigh(recording, options, start))
    seen = [
        (each.number, round(each.frame.pts, 6), each.detect, each.motion and each.motion.cells.tobytes())
        for each in weighed
    ]
    stored = [msgspec.json.encode(each.bookmark) for each in weighed if each.bookmark]
    return seen, recording.faults, [msgspec.json.decode(text, type=ResumePoint) for text in stored]


def assert_resumes_alike(location, options):
    whole, faults, bookmarks = play(location, options)
    assert len(bookmarks) >= 2
    for bookmark in bookmarks:
        assert play(location, options, bookmark)[:2] == (whole[bookmark.frame :], faults)
    return whole, bookmarks


@pytest.mark.parametrize(
    ("file", "encoding", "options"),
    [
        ("a.mp4", {}, {}),
        ("a.ts", {"bf": "3", "x264-params": "open-gop=1"}, {"detect_every": 7}),
        ("a.mkv", ENCODINGS["hevc"] | {"bf": "3"}, {"max_fps": 7}),
    ],
)
def test_going_on_from_a_bookmark_gives_what_playing_through_does(file, encoding, options):
    whole, _ = assert_resumes_alike(write_clip(Path(file), 120, **encoding), CameraOptions(**options))
    if "detect_every" in options:
        assert [number for number, _, detect, _ in whole if detect] == list(range(0, 120, 7))


def test_in_a_folder_with_a_broken_file(clip):
    Path("day").mkdir()
    for name, content in (("1.mp4", clip.read_bytes()), ("2.mp4", b"junk"), ("3.mp4", clip.read_bytes())):
        Path("day", name).write_bytes(content)
    _, bookmarks = assert_resumes_alike("day", CameraOptions())
    assert bookmarks[-1].keyframe.file == "3.mp4" and bookmarks[-1].keyframe.faults
    Path("day/3.mp4").unlink()
    with pytest.raises(VideoError, match=r"3\.mp4.* is gone"):
        play("day", CameraOptions(), bookmarks[-1])


def test_a_clock_in_the_picture_is_not_forgotten(monkeypatch):
    monkeypatch.setattr(recording_worker, "BOOKMARK_FRAMES", 200)
    still = picture(0)

    def draw(frame):
        pixels = still.copy()
        pixels[10:26, 600:616] = frame // 5 * 97 % 256
        return pixels

    whole, bookmarks = assert_resumes_alike(write_clip(Path("a.mp4"), 500, draw=draw), CameraOptions())
    assert bookmarks[0].restless_cells and sum(detect for _, _, detect, _ in whole[200:400]) <= 4
