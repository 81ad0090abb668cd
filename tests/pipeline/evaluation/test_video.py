"""Scoring the pipeline on a video of patches, whose labels are known exactly."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.support.patches import BLUE_BOX, FRAMES, red_box
from tests.support.servers import ffmpeg
from tracklane.cli import main
from tracklane.pipeline.outputs.source_frames import source_frames

LINE = "--line=gate=0.5,0,0.5,1"
WITHOUT_TORCH = """
import sys
sys.modules.update(dict.fromkeys(["torch", "scipy", "pycocotools"]))  # Importing one then fails.
from tracklane.cli import main
main()
"""


def rows(track, box_of, rest="1,-1,-1,-1", frames=range(FRAMES), scale=(1, 1)):
    """Returns the MOTChallenge text of one track. `rest` follows the box."""
    lines = []
    for frame in frames:
        left, top, right, bottom = (side * scale[n % 2] for n, side in enumerate(box_of(frame)))
        lines.append(f"{frame + 1},{track},{left},{top},{right - left},{bottom - top},{rest}\n")
    return "".join(lines)


def red(rest="1,-1,-1,-1", **options):
    return rows(1, red_box, rest, **options)


def blue(rest="1,-1,-1,-1", **options):
    return rows(2, lambda _: BLUE_BOX, rest, **options)


@pytest.fixture
def evaluate(patch_model, clip):
    def run(labels, *options, video=clip, status=0):
        """Returns the scores, with all that was said under "said", or else the error."""
        Path("gt.txt").write_text(labels)
        arguments = ["eval", patch_model.folder, "--video", video, "--tracks", "gt.txt", "--json", *options]
        done = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done.stderr if status else json.loads(done.stdout) | {"said": done.stderr}

    return run


def test_it_prints_scores_and_count_errors_without_the_training_libraries(patch_model, clip):
    never_comes_back = rows(1, lambda frame: red_box(min(frame, FRAMES // 2)), "1,red")
    Path("gt.txt").write_text(never_comes_back + blue("1,blue"))
    arguments = ["eval", patch_model.folder, "--video", clip, "--tracks", "gt.txt", LINE]
    arguments += ["--zone=corner=0,0.7,0.3,0.7,0.3,1,0,1"]
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_TORCH, *map(str, arguments)], text=True)
    lines = [" ".join(line.split()) for line in printed.splitlines()]
    assert lines[0] == "patches, tracking blue, red, on 100 frames"
    assert lines[-4:] == [
        "0 1 +1 gate, in",
        "1 1 0 gate, out",
        "1 1 0 corner, entered",
        "Count errors: 1 of 2 (50.0%)",
    ]


@pytest.mark.parametrize(
    ("labels", "options", "classes"),
    [
        (red(), [], ["red"]),
        (red("1,Red") + blue("1,van"), [], ["blue", "red"]),
        (red("1,red") + blue("1,blue"), ["--classes", "red"], ["red"]),
        (red("1,1,1") + blue("1,2,1"), ["--classes", "red,blue"], ["red", "blue"]),
        (red("1,red") + blue("0,red"), [], ["red"]),
        (red() + blue(), ["--ignore=corner=0,0.7,0.3,0.7,0.3,1,0,1"], ["red"]),
    ],
    ids=["unnamed", "named otherwise", "one of two", "numbered", "not scored", "masked"],
)
def test_the_classes_and_the_labels_are_made_to_agree(evaluate, labels, options, classes):
    scores = evaluate(labels, *options)
    assert scores["classes"] == classes
    assert scores["labelled_ids"] == scores["found_ids"] == len(classes)
    assert scores["hota"] > 0.8 and scores["idf1"] > 0.95


def test_class_numbers_take_their_names_from_a_list_beside_them(evaluate):
    Path("labels.txt").write_text("blue\nred\n")
    assert evaluate(red("1,2,1") + blue("1,1,1"), "--classes", "blue")["idf1"] > 0.95


@pytest.mark.parametrize(
    ("frames", "options", "scored", "crossings"),
    [
        (range(FRAMES), ["--max-fps", "12.5"], 50, 2),
        (range(50), [], 50, 1),
        (range(50, FRAMES), [], 50, 1),
        (range(0, FRAMES, 5), [], 20, 2),
    ],
)
def test_only_frames_with_both_labels_and_results_are_scored(evaluate, frames, options, scored, crossings):
    scores = evaluate(red("1,red", frames=frames), LINE, *options)
    assert (scores["frames"], scores["labelled_count"], scores["count_errors"]) == (scored, crossings, 0)
    assert scores["idf1"] > 0.95
    assert ("cover only" in scores["said"]) == (len(frames) < FRAMES)


@pytest.mark.parametrize("scale", [(0.5, 1), (1, 1)], ids=["source pixels", "square pixels"])
def test_a_squeezed_video(evaluate, clip, scale):
    ffmpeg("-i", clip, "-vf", "scale=320:360,setsar=2", "-preset", "ultrafast", "squeezed.mp4")
    assert evaluate(red("1,red", scale=scale), video="squeezed.mp4")["hota"] > 0.8


def test_labels_are_counted_by_the_cameras_anchor_and_each_shapes_classes(evaluate):
    band = "0,0.3,1,0.3,1,0.5,0,0.5"
    zones = [f"--zone=reds={band}:red", f"--zone=blues={band}:blue"]
    counts = evaluate(red("1,red") + blue("1,blue"), *zones, "--anchor=centre")["counts"]
    assert [(each["labelled"], each["counted"]) for each in counts] == [(1, 1), (0, 0)]


def test_labels_that_match_nothing_bring_a_warning(evaluate):
    assert "Hardly any track" in evaluate(red("1,red", scale=(0.3, 0.3)))["said"]


@pytest.mark.parametrize(
    ("labels", "options", "cause"),
    [
        (red(frames=range(150)), [], "go on to frame 150, but the video has 100"),
        (red(scale=(3, 3)), [], "the picture is 640 wide"),
        (red(scale=(1 / 640, 1 / 360)), [], "fractions"),
        (red("0,-1,-1,-1"), [], "No box"),
        (red() + red(), [], "line 101 gives an ID a second box"),
        (rows(-1, red_box), [], "line 1 has no track ID"),
        (red("1,red"), ["--classes", "blue"], "none of the classes"),
        (red(), ["--loop"], "played once"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_does_not_fit_is_named(evaluate, labels, options, cause):
    assert cause in evaluate(labels, *options, status=1)


def test_a_wholly_labelled_video_is_decoded_only_for_tracking(evaluate, monkeypatch):
    decoded = []
    monkeypatch.setattr(
        "tracklane.pipeline.evaluation.video.source_frames",
        lambda camera: (decoded.append(frame) or frame for frame in source_frames(camera)),
    )
    assert evaluate(red("1,red"))["frames"] == FRAMES and len(decoded) == 1


def test_a_file_that_is_shorter_than_its_header_says_does_not_fit(evaluate, clip):
    ffmpeg("-i", clip, "-c", "copy", "-movflags", "+faststart", "whole.mp4")
    whole = Path("whole.mp4").read_bytes()
    Path("cut.mp4").write_bytes(whole[: len(whole) // 2])
    assert "go on to frame 100, but the video has" in evaluate(red("1,red"), video="cut.mp4", status=1)
