"""Folders of clips and of still frames, named as recorders name them, played once and in a loop."""

import os
import shutil
from datetime import datetime
from itertools import islice
from pathlib import Path

import pytest

from tests.support.live import frames_of, watch
from tests.support.patches import RATE, write_clip
from tests.support.servers import ffmpeg
from tracklane.engines.errors import UserError
from tracklane.pipeline.config.intake import make_camera, split_argument
from tracklane.pipeline.domain.cameras import CameraOptions
from tracklane.pipeline.video import folders, live, timeline
from tracklane.pipeline.video.frames import Frame
from tracklane.pipeline.video.looping import ClipLoop
from tracklane.pipeline.video.recording import Recording

FRAMES = 3

pytestmark = pytest.mark.usefixtures("in_paris")


@pytest.fixture(scope="module")
def short(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("short") / "short.mp4", FRAMES)


@pytest.fixture(scope="module")
def half_hour(tmp_path_factory, short):
    file = tmp_path_factory.mktemp("long") / "long.mp4"
    ffmpeg("-i", short, "-vf", "setpts=N*600/TB", "-r", "1/600", "-bf", 0, "-frames:v", FRAMES, file)
    return file


def fill(file, *names):
    for name in names:
        Path("site", name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, Path("site", name))


def starts(source="site"):
    """Returns the local day and time at which each clip starts, in playing order."""
    camera = make_camera("door", source, CameraOptions())
    frames = list(Recording(camera.source))
    assert len(frames) == camera.expected_frames
    moments = (datetime.fromtimestamp(camera.start_time + frame.pts) for frame in frames[::FRAMES])
    return [moment.astimezone().strftime("%d %H:%M:%S") for moment in moments]


@pytest.mark.parametrize(
    "names",
    [
        "2026-03-01/080000.mp4 2026-03-01/093015.mp4 2026-03-02/080000.mp4",
        "20260301_080000.mp4 2026-03-01/20260301_093015.MP4 deep/er/20260302_080000.mp4",
        "timer_20260301_080000.mp4 motion_20260301_093015.mp4 timer_20260302_080000.mp4",
        "2026/03/01/08-00-00.mp4 2026/03/01/09-30-15.mp4 2026/03/02/08-00-00.mp4",
        "2026-03-01/08/door/00.00.mp4 2026-03-01/09/door/30.15.mp4 2026-03-02/08/door/00.00.mp4",
        "2026Y03M01D08H/00M00S.mp4 2026Y03M01D09H/30M15S.mp4 2026Y03M02D08H/00M00S.mp4",
        "20260301/001/dav/08/08.00.00-08.15.00[R][0@0][0].mp4 "
        "20260301/001/dav/09/09.30.15-09.31.00[M][0@0][0].mp4 "
        "20260302/001/dav/08/08.00.00-08.15.00[R][0@0][0].mp4",
        "20260301_080000/video.mp4 20260301_093015/video.mp4 20260302_080000/video.mp4",
        "202603/01/0800.mp4 202603/01/rec_093015.mp4 202603/02/0800.mp4",
    ],
)
def test_each_clip_starts_at_the_time_in_its_name(short, names):
    fill(short, *names.split(), ".hidden/export.mp4", "@eaDir/preview.mp4", "out/door.annotated.mp4")
    Path("site/thumbnail.jpg").touch()
    assert starts() == ["01 08:00:00", "01 09:30:15", "02 08:00:00"]


def test_one_days_folder_and_one_of_its_files(short):
    fill(short, "2026-03-01/080000.mp4", "2026-03-01/090000.mp4")
    assert starts("site/2026-03-01") == ["01 08:00:00", "01 09:00:00"]
    assert starts("site/2026-03-01/090000.mp4") == ["01 09:00:00"]


def test_numbered_files_are_not_taken_for_times_of_day(short):
    fill(short, *(f"2026-03-01/{number:06}.mp4" for number in (1, 2, 3)))
    assert make_camera("door", "site", CameraOptions()).start_time is None
    assert [frame.pts for frame in Recording("site")] == pytest.approx([n / RATE for n in range(3 * FRAMES)])


def test_linked_folders_are_read_once(short):
    fill(short, "a/20260301_080000.mp4", "../elsewhere/20260301_090000.mp4")
    Path("site/b").symlink_to("../elsewhere")
    Path("site/a/up").symlink_to("..")
    assert starts() == ["01 08:00:00", "01 09:00:00"]


def test_the_hour_that_comes_twice(half_hour):
    clocks = "013000", "020000", "023000", "020001", "023001", "030001"
    fill(half_hour, *(f"20261025_{clock}.mp4" for clock in clocks))
    began = [frame.pts for frame in Recording("site")][::FRAMES]
    assert began == pytest.approx([1800 * number for number in range(6)], abs=1.1)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("20260301_080000.mp4 20260301_090000.mp4 export.mp4", "no time in the name of export.mp4"),
        ("2026-03-01/080000.mp4 2026-03-01/export.mp4", "no time in the name of 2026-03-01/export.mp4"),
        (
            "ch01_20260301_080000.mp4 ch02_20260301_080000.mp4",
            r"overlap.*'a=\S*site/ch01_\*.mp4' 'b=\S*ch02_",
        ),
        ("front/20260301_080000.mp4 back/20260301_081000.mp4", r"overlap.*site/front/\*.mp4.*site/back/"),
        ("front/a.mp4 back/a.mp4", "several folders"),
    ],
)
def test_times_that_are_in_doubt_are_refused(half_hour, names, message):
    fill(half_hour, *names.split())
    with pytest.raises(UserError, match=message):
        make_camera("door", "site", CameraOptions())
    assert make_camera("door", "site", CameraOptions(), loop=True).live


def test_a_pattern_gives_a_camera_its_files(short):
    fill(short, *(f"ch0{channel}_20260301_{hour}0000.mp4" for channel in (1, 2) for hour in ("08", "09")))
    assert starts("site/ch02_*") == starts("si*/**/ch01_*.mp4") == ["01 08:00:00", "01 09:00:00"]
    assert split_argument("site/ch02_*") == ("ch02", "site/ch02_*")
    with pytest.raises(UserError, match="no file matches"):
        starts("site/ch03_*")


def test_a_short_overlap_is_played_and_named(half_hour, caplog):
    fill(half_hour, "20260301_080000.mp4", "20260301_082955.mp4")
    assert len(starts()) == 2 and "overlap by 5 s" in caplog.text


def test_a_resume_point_tells_files_of_one_name_apart(short):
    fill(short, "2026-03-01/080000.mp4", "2026-03-02/080000.mp4")
    second = list(Recording("site"))[FRAMES]
    assert [frame.pts for frame in Recording("site", start=second.keyframe)] == pytest.approx(
        [86400 + number / RATE for number in range(FRAMES)]
    )


def test_too_many_files_are_refused(short, monkeypatch):
    monkeypatch.setattr(folders, "MAX_FILES", 2)
    fill(short, "1.mp4", "2.mp4", "3.mp4")
    with pytest.raises(UserError, match="more than 2 files"):
        starts()


@pytest.fixture
def stills(clip):
    """Twelve different frames, numbered without leading zeros."""
    Path("site").mkdir()
    ffmpeg("-i", clip, "-frames:v", 12, "-q:v", 3, "site/%d.jpg")
    return [Path(f"site/{number}.jpg") for number in range(1, 13)]


def grey(frames):
    return [frame.image.to_ndarray(format="gray").astype(int) for frame in frames]


@pytest.mark.parametrize(("fps", "rate"), [(None, 25), (7, 7), (60, 60)])
def test_a_folder_of_frames_is_a_recording(stills, clip, fps, rate):
    stills[3].rename("site/4 it's 100%d.JPEG")
    camera = make_camera("door", "site", CameraOptions(fps=fps))
    frames = list(recording := Recording("site", fps=fps))
    assert (camera.live, camera.expected_frames, recording.faults) == (False, 12, [])
    assert recording.rate_is_assumed == (fps is None)
    assert [frame.pts for frame in frames] == pytest.approx([n / rate for n in range(12)], abs=1e-3)
    truth = grey(islice(Recording(str(clip)), 12))
    nearest = [min(range(12), key=lambda n, own=own: abs(truth[n] - own).sum()) for own in grey(frames)]
    assert nearest == list(range(12))
    resumed = Recording("site", start=frames[5].keyframe, fps=fps)
    assert [frame.pts for frame in resumed] == pytest.approx([frame.pts for frame in frames[5:]])


def test_frames_are_taken_at_the_times_in_their_names(stills):
    names = "080000-1", "080000-2", "080001-1", "080011-1", "090000-1"
    keep_only(stills, [f"20260301_{name}" for name in names])
    assert make_camera("door", "site", CameraOptions()).start_time == datetime(2026, 3, 1, 8).timestamp()
    assert [frame.pts for frame in Recording("site")] == pytest.approx([0, 0.5, 1, 11, 3600])


def test_broken_frames_cost_only_themselves(stills):
    stills[2].write_bytes(b"")
    stills[5].write_bytes(b"not a picture" * 50)
    os.truncate(stills[8], stills[8].stat().st_size // 2)
    frames = list(recording := Recording("site"))
    whole = [round(frame.pts * 25) for frame in frames if not frame.decoded.damaged]
    assert whole == [0, 1, 3, 4, 6, 7, 9, 10, 11]
    assert recording.faults == ["site has 3 pictures that are empty or broken"]


def test_frames_of_two_formats_are_refused(stills):
    ffmpeg("-i", stills[0], "site/13.png")
    with pytest.raises(UserError, match=r"several formats.*site/\*\.jpg"):
        starts()
    assert len(list(Recording("site/*.png"))) == 1


def test_a_folder_of_frames_loops(stills):
    frames = frames_of(watch("site", fps=100), 30)
    assert [round(frame.file_position[1] * 100) for frame in frames] == [number % 12 for number in range(30)]
    assert [frame.pts for frame in frames] == pytest.approx([number / 100 for number in range(30)])


def keep_only(stills, names):
    """Renames the first of the still frames, and deletes the others."""
    for file in stills[len(names) :]:
        file.unlink()
    for file, name in zip(stills, names, strict=False):
        file.rename(f"site/{name}.jpg")


def looped_names(count):
    """Returns the names of the first clips that a loop of the folder plays."""
    loop = ClipLoop("door", fps=None)
    return [loop.next_clip("site")[0].name for _ in range(count)]


def test_a_looped_folder_plays_in_the_order_of_its_times(short):
    names = ["timer_20260301_080000.mp4", "motion_20260301_093015.mp4", "timer_20260302_080000.mp4"]
    fill(short, *names)
    frames = frames_of(watch("site"), 4 * FRAMES)
    assert [frame.file_position[0] for frame in frames[::FRAMES]] == [*names, names[0]]
    assert [frame.pts for frame in frames] == pytest.approx([n / RATE for n in range(4 * FRAMES)])


@pytest.mark.parametrize(
    "names",
    [
        "a_20260301_090000.mp4 b_20260301_080000.mp4 export.mp4",
        "ch01_20260301_080000.mp4 ch01_20260301_083000.mp4 ch02_20260301_081000.mp4",
        "back/a.mp4 front/a.mp4",
    ],
)
def test_a_looped_folder_whose_times_are_in_doubt_plays_in_the_order_of_its_names(half_hour, names):
    names = names.split()
    fill(half_hour, *names)
    assert looped_names(2 * len(names)) == 2 * names


def test_looped_frames_play_at_the_times_in_their_names(stills, caplog):
    keep_only(stills, ["c_1772350200000", "a_1772350200100", "b_1772350200200", "a_1772350200400"])
    once, looped = list(Recording("site")), frames_of(watch("site"), 6)
    assert [frame.pts for frame in once] == pytest.approx([0, 0.1, 0.2, 0.4])
    assert [frame.pts for frame in looped] == pytest.approx([0, 0.1, 0.2, 0.4, 0.5, 0.6], abs=1e-3)
    assert [each.tobytes() for each in grey(looped)] == [each.tobytes() for each in grey(once + once[:2])]
    assert "--fps" not in caplog.text


def test_a_looped_time_lapse_is_no_jump_of_the_clock_and_gets_past_a_broken_frame(stills, monkeypatch):
    monkeypatch.setattr(timeline, "_JUMP_SECONDS", 0.01)
    monkeypatch.setattr(live, "KEYFRAME_SECONDS", 0.01)
    stills[1].write_bytes(b"not a picture" * 50)
    keep_only(stills, [1772350200000 + 50 * number for number in range(4)])
    frames = list(islice(watch("site"), 3))
    assert all(isinstance(frame, Frame) for frame in frames), frames
    assert [frame.pts for frame in frames] == pytest.approx([0, 0.1, 0.15], abs=1e-3)


@pytest.mark.parametrize(
    ("clocks", "seconds"),
    [
        ("080000 080001 080002 080006 090000", [0, 1, 2, 6, 7]),
        ("080000 080100 080200 120000", [0, 60, 120, 180]),
    ],
)
def test_a_loop_leaves_out_the_pauses_between_frames(stills, clocks, seconds):
    keep_only(stills, [f"20260301_{clock}" for clock in clocks.split()])
    clip, _ = ClipLoop("door", fps=None).next_clip("site")
    assert [still.seconds for still in clip.stills] == seconds


def test_a_loop_says_once_that_it_assumes_a_rate(stills, caplog):
    assert looped_names(3) == ["site"] * 3
    assert caplog.messages == ["door: its pictures are taken as 25 a second. For another rate, give --fps."]
