"""`tracklane specialise` from footage to a guarded camera, with the patches' exact model as the teacher."""

import json
import os
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO

from tests.support.commands import (
    Background,
    event_types,
    metrics,
    newest,
    numbers,
    read_stream,
    tracklane,
    wait_for_object,
)
from tests.support.labelled import write_image
from tests.support.patches import BLUE_BOX, overlap, picture, red_box, write_clip
from tests.support.servers import wait_for
from tests.support.students import RATE, write_moved_clip
from tracklane.engines.backends import open_runner
from tracklane.engines.bundle import Bundle
from tracklane.engines.detections import Detections
from tracklane.engines.detector import Detector
from tracklane.engines.errors import UserError
from tracklane.engines.manifest import Size
from tracklane.pipeline.transport.connection import connect
from tracklane.training import footage
from tracklane.training.build import build_bundle
from tracklane.training.datasets.images import Annotation, LabelledImage
from tracklane.training.specialise import label_set
from tracklane.training.specialise.examination import Examination, Sitting, passing_classes
from tracklane.training.specialise.frames import most_varied_first
from tracklane.training.specialise.labelling import label
from tracklane.training.specialise.workplace import Lesson, workplace
from tracklane.training.train.pasting import Paster

SMALL = "--size", "96x160", "--set", "backbone=test_resnet", "--set", "checkpoint_seconds=2"
OFFLINE = {**os.environ, "HF_HUB_OFFLINE": "1"}


@pytest.fixture(scope="module")
def taught(tmp_path_factory, patch_model, clip):
    """The student's folder, the command, and what it printed after it was killed in training."""
    out = tmp_path_factory.mktemp("specialised") / "door"
    command = "specialise", clip, "--out", out, "--model", patch_model.folder, *SMALL, "--minutes", 0.8
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HUB_OFFLINE", "1")
        with Background(*command) as first:
            wait_for(lambda: first.process.poll() or [*out.glob(".work/student/checkpoint.*")], 120)
            first.stop(signal.SIGKILL)
        done = tracklane(*command)
    return out, command, done.stdout + done.stderr


def test_a_killed_run_goes_on_and_leaves_a_student_its_labels_and_a_report(taught, patch_model):
    out, _, printed = taught
    assert "Going on from step" in printed and "Gathered" not in printed and not (out / ".work").exists()
    report, student = json.loads((out / "report.json").read_text()), Bundle.open(out)
    assert all(report["classes"][name]["agreement"] > 0.9 for name in ("red", "blue"))
    assert report["speed_up"] > 0 and (out / "disagreements.jpg").stat().st_size > 10_000
    assert student.manifest.build and student.teacher().digest == patch_model.digest
    assert build_bundle(student, Path("rebuilt"), "openvino").teacher().digest == patch_model.digest

    early, late = (COCO(out / "labels" / name) for name in ("train.json", "val.json"))
    names = [[image["file_name"] for image in each.imgs.values()] for each in (early, late)]
    assert max(names[0]) < min(names[1]) and len(names[1]) == report["held_out_frames"]
    assert "Model-labelled" in early.dataset["info"]["description"]
    for item in early.loadAnns(early.getAnnIds(catIds=early.getCatIds("blue"))):
        left, top, width, height = item["bbox"]
        assert overlap([left, top, left + width, top + height], BLUE_BOX) > 0.9


def test_a_camera_that_is_turned_to_another_scene_gets_its_teacher_back_within_a_minute(taught, patch_model):
    moved, before = write_moved_clip(Path("moved.mp4"), 8, 90), 8 * RATE
    with Background("run", f"door={moved}", "--loop", "--model", patch_model.folder, "--port", 0) as run:
        client, url = connect(run.redis_url), run.wait_for_line(r"Metrics: (\S+)/metrics")[1]
        wait_for_object(client, "door", "red")
        tracklane("model", "set", taught[0], "--camera", "door")
        wait_for(lambda: newest(client, "door")["model"] == "door")
        wait_for(lambda: newest(client, "door")["model"] == "patches", 90)
        wait_for_object(client, "door", "red")
        messages = read_stream(client, "door")
        assert event_types(client, "door").count("student_suspended") == 1
        assert metrics(url)["tracklane_student_suspended", "door"] == 1
        assert "its student is suspended" in tracklane("status").stdout

    last = max(each["frame"] for each in messages if each["model"] == "door")
    assert before < last < before + 60 * RATE
    assert numbers(messages) == list(range(len(messages)))
    assert np.diff([each["pts"] for each in messages]) == pytest.approx(1 / RATE, abs=1e-3)


def test_spoiled_labels_give_a_student_that_is_refused_and_the_old_one_stays(taught):
    out = shutil.copytree(taught[0], Path("copy"))
    content = json.loads((file := out / "labels/train.json").read_text())
    for item in content["annotations"]:
        item["bbox"] = [500, 300, 30, 30]
    for category in content["categories"]:
        category["name"] = category["name"].upper()
    file.write_text(json.dumps(content))
    command = [out if each == taught[0] else each for each in taught[1]]
    refusal = tracklane(*command, "--minutes", 0.2, status=1, env=OFFLINE).stderr
    assert "The student is refused" in refusal and "more --minutes" in refusal
    assert Bundle.open(out).digest == Bundle.open(taught[0]).digest
    assert json.loads(file.read_text()) == content
    report = json.loads((out / "report.json").read_text())
    assert (report["accepted"], list(report["classes"])) == ([], ["blue", "red"])


def test_footage_with_too_few_objects_is_refused_and_leaves_nothing(patch_model):
    empty = write_clip(Path("empty.mp4"), 30, draw=lambda frame: picture(frame)[..., :1].repeat(3, 2))
    refusal = tracklane("specialise", empty, "--out", "out", "--model", patch_model.folder, status=1).stderr
    assert "Too few objects" in refusal and "longer or busier footage" in refusal and not Path("out").exists()


def test_no_ones_files_or_labels_are_overwritten():
    lesson = Lesson("a.mp4", "patches", ())
    with workplace(Path("ours"), lesson, time.monotonic()) as place:
        place.labels.mkdir()
    Path("theirs/labels").mkdir(parents=True)
    for folder, cause in (("ours", "its source changed"), ("theirs", "would be overwritten")):
        with (
            pytest.raises(UserError, match=cause),
            workplace(Path(folder), Lesson("b.mp4", "patches", ()), 0),
        ):
            pass


def test_format_1_of_an_unfinished_run():
    Path("out/.work").mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("specialise_format_1.json"), "out/specialise.json")
    with workplace(
        Path("out"), Lesson("/video/day", "detr-resnet-50", ("person",)), time.monotonic()
    ) as place:
        assert place.seconds >= 450 and (place.state.gathered, place.state.training_minutes) == (True, 21.5)


def test_frames_come_from_all_over_a_recording_however_little_time_there_is(clip):
    assert [round(frame.pts) for frame in footage.spread(str(clip), 4)] == [0, 1, 2, 3]
    hurried = [frame.pts for frame in footage.spread(str(clip), 80, seconds=0.5) if not time.sleep(0.05)]
    assert len(hurried) < 15 and hurried[-1] > 2


def test_a_live_camera_is_watched_and_one_that_is_down_is_named(clip):
    times = [frame.pts for frame in footage.watch(str(clip), 2, 0.2)]
    assert len(times) >= 3 and np.diff(times).min() > 0.09
    with pytest.raises(UserError, match=r"Cannot read rtsp://admin:\*+@127"):
        list(footage.watch("rtsp://admin:secret@127.0.0.1:9/a", 30, 1))


def test_the_odd_frames_out_are_labelled_first():
    for number, frame in enumerate([0, 1, 0, 1, 50, 0, 25]):
        write_image(f"{number}.jpg", frame)
    order = [file.stem for file in most_varied_first(sorted(Path().glob("*.jpg")))]
    assert set(order[:3]) == {"0", "4", "6"} and len(set(order)) == 7


def test_what_only_one_look_shows_is_not_taught(patch_model):
    class OneEyed(Detector):
        def detect_image(self, image):
            found = super().detect_image(image)
            return found if image[300, 80, 2] > 170 else found.only(["red"])

    found = label(OneEyed(patch_model.manifest, open_runner(patch_model)), picture(10), ())
    assert [(item.label, item.counts) for item in found] == [("red", True), ("blue", False)]
    assert overlap(found[0].box, red_box(10)) > 0.9


def images_with(*counts):
    """A hundred frames. Each (label, n) is in the first n of them."""
    return [
        LabelledImage(
            Path(), Size(100, 100), [Annotation(name, (0, 0, 50, 50)) for name, most in counts if n < most]
        )
        for n in range(100)
    ]


def test_a_rare_class_is_left_out_unless_it_was_asked_for():
    taught, held_out = label_set.split_by_time(images_with(("a", 60), ("b", 10)))
    assert len(taught) == 51 and label_set.teachable(taught, held_out, (), False) == ["a"]
    with pytest.raises(UserError, match=r"10 and 0 of 'b'(.|\n)*fewer --classes"):
        label_set.teachable(taught, held_out, ("a", "b"), False)


def test_a_class_that_is_learned_poorly_is_left_out_unless_it_was_asked_for():
    images, box = images_with(("a", 100), ("b", 20)), [0, 0, 0.5, 0.5]
    expected = [
        Detections.of([box] * len(names), [1] * len(names), names)
        for names in ([item.label for item in image.annotations] for image in images)
    ]
    student = Sitting([each.only(["a"]) for each in expected], 0.5, 0.01)
    report = Examination(images, student, Sitting(expected, 0.5, 0.3)).report("t", ["a", "b"])
    assert (report.classes["b"].missed, report.overall.agreement, report.speed_up) == (20, 0.909, 30)
    assert passing_classes(report, (), Path()) == ["a"]
    with pytest.raises(UserError, match="0% with its teacher on 'b'"):
        passing_classes(report, ("a", "b"), Path())


def test_what_moves_is_pasted_with_its_box_and_nothing_comes_from_unrelated_pictures():
    def crossing(number):
        return [20 + 25 * number, 60, 80 + 25 * number, 160]

    def read(number):
        return picture(number, crossing), np.array([crossing(number), BLUE_BOX], float), [0, 1]

    paster, random, pasted = Paster(21, read), np.random.default_rng(0), 0
    for number in range(10):
        pixels, boxes, kinds = paster.paste(*read(number)[:2], 4, random)
        assert set(kinds) <= {0} and len(boxes) == 2 + len(kinds)
        for left, top, right, bottom in boxes[2:].astype(int):
            red, green, _ = pixels[top:bottom, left:right].mean((0, 1))
            assert red > green + 60
            pasted += 1
    assert pasted > 8
    noise = random.integers(256, size=(9, 360, 640, 3), dtype=np.uint8)
    assert not len(Paster(9, lambda number: (noise[number], *read(number)[1:])))
