"""`--model motion` in whole pipelines."""

import shutil
from collections import Counter
from pathlib import Path

import pytest

import tracklane
from tests.api.test_track import GATE, assert_equals_run
from tests.support.commands import Background, read_lines, wait_for_frames
from tests.support.roads import Road, Thing
from tests.support.servers import ffmpeg
from tests.support.variants import write_variant
from tracklane.engines.bundle import TEACHER_FOLDER
from tracklane.engines.manifest import Teacher
from tracklane.engines.store import get_bundle
from tracklane.pipeline.video.selection import RESUME_POINT_FRAMES


def counts(results):
    return Counter(event.direction or event.type for result in results for event in result.events)


@pytest.mark.parametrize("anchor", ["bottom", "centre"])
def test_cars_from_above_are_counted_through_changes_of_exposure(shared_data, anchor):
    video, lines = shared_data / "video/car-detection.mp4", {"road": [[0, 0.5], [1, 0.5]]}
    found = counts(tracklane.track(video, "motion", lines=lines, anchor=anchor))
    assert (found["in"], found["out"], found["track_started"]) == (2, 2, 4)


def test_a_killed_decoder_gives_what_track_does(client, redis_url):
    """The car stands across a resume point, so a decoder that began afresh there would lose it."""
    Road([Thing(90, 0.3, stop=(1.5, 9))], seconds=2).write(Path("short.mp4"), rate=25)
    ffmpeg(
        "-i", "short.mp4", "-vf", "tpad=stop=2200:stop_mode=clone", "-g", 25, "-preset", "ultrafast", "c.mp4"
    )
    with Background("run", "c.mp4", "--model", "motion", "--redis", redis_url, "--out", "out") as run:
        wait_for_frames(client, "c", RESUME_POINT_FRAMES + 50)
        run.stage("decoder").kill()
        assert run.process.wait(120) == 0 and "The decoder stopped" in run.output
    written = [
        (each["detected_frame"], [o["box"] for o in each["objects"]]) for each in read_lines("out/c.jsonl")
    ]
    tracked = [
        (each.message.detected_frame, [list(o.box) for o in each.objects])
        for each in tracklane.track("c.mp4", "motion")
    ]
    assert written == tracked and len(written[-1][1]) == 1


def test_it_takes_over_from_a_student_that_misses_what_moves_but_not_for_what_stands(patch_model):
    """The student sees only red and blue things. A red car stands all along, while white ones pass."""
    teacher = get_bundle("motion")
    shutil.copytree(teacher.folder, Path("student", TEACHER_FOLDER))
    taught_by = Teacher(teacher.digest, 0.9, sees_only_motion=True)
    student = write_variant(patch_model, "student", labels=("object", ""), teacher=taught_by)
    parked = Thing(160, -1.5, colour=(250, 0, 0), glass=None, stop=(0, 99))
    passing = [Thing(top, 28 + 8 * n, 30) for top in (20, 90) for n in range(3)]
    video = Road([parked, *passing], seconds=56, noise=0).write(Path("road.mp4"), rate=2)
    events = assert_equals_run(video, student, "--line", "gate=0.5,0,0.5,1", lines=GATE)
    (suspended,) = (event for event in events if event.type.startswith("student_"))
    assert suspended.type == "student_suspended" and suspended.frame > 2 * 30
    assert "line_crossed" in {event.type for event in events}
