"""`tracklane specialise` from footage to a guarded camera, with the patches' exact model as the teacher."""

import itertools
import json
import shutil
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
from tests.support.trainings import interrupted, skip_export_and_plots, step_clock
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
from tracklane.training.parts import backbones
from tracklane.training.specialise import label_set
from tracklane.training.specialise.evaluation import Evaluation, Predictions, accepted_classes
from tracklane.training.specialise.frames import most_varied_first
from tracklane.training.specialise.labelling import label_picture
from tracklane.training.specialise.run import DistillConfig, specialise
from tracklane.training.specialise.run_directory import RunKey, open_run_directory
from tracklane.training.train.pasting import LabelledPicture, Paster

TRAINING_SECONDS = 32.8
"""What a run of one minute leaves for training, if one second has passed before."""
STEPS = 150


def specialise_in_steps(clip, teacher, out, steps):
    """Runs for a minute, on a clock that fits exactly `steps` training steps into it. It has no network."""

    def refuse_download(*_):
        raise OSError("offline")

    config = DistillConfig(
        str(clip), teacher, out, minutes=1, size=Size(96, 160), changes={"backbone": "test_resnet"}
    )
    with pytest.MonkeyPatch.context() as patch, step_clock(TRAINING_SECONDS / (steps - 0.5)) as clock:
        patch.setattr(backbones, "hf_hub_download", refuse_download)
        specialise(config, 0, print, clock)


@pytest.fixture(scope="module")
def taught(tmp_path_factory, patch_model, clip):
    """The student's folder, and what the command printed that finished it after a kill at the last step."""
    folder = tmp_path_factory.mktemp("specialised")
    first, out = folder / "first", folder / "door"
    # A copy holds just what a kill at that moment would leave, since nothing gets to tidy it.
    with interrupted(STEPS, before_stopping=lambda: shutil.copytree(first, out)):
        specialise_in_steps(clip, patch_model, first, STEPS)
    flags = "--minutes", 1, "--size", "96x160", "--set", "backbone=test_resnet"
    done = tracklane("specialise", clip, "--out", out, "--model", patch_model.folder, *flags)
    return out, done.stdout + done.stderr


def test_a_killed_run_goes_on_and_leaves_a_student_its_labels_and_a_report(taught, patch_model):
    out, printed = taught
    assert printed.count(" images, ") == 2, "each of the two label files is read once"
    assert (
        f"Going on from step {STEPS}." in printed
        and "Gathered" not in printed
        and not (out / ".work").exists()
    )
    report, student = json.loads((out / "report.json").read_text()), Bundle.open(out)
    assert all(report["classes"][name]["agreement"] > 0.9 for name in ("red", "blue"))
    assert report["speed_up"] == pytest.approx(report["teacher_ms"] / report["student_ms"], rel=0.1, abs=0.1)
    assert f"{report['speed_up']:g} times as fast" in printed
    assert (out / "disagreements.jpg").stat().st_size > 10_000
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


def test_spoiled_labels_give_a_student_that_is_refused_and_the_old_one_stays(
    taught, patch_model, clip, monkeypatch
):
    skip_export_and_plots(monkeypatch)
    out = shutil.copytree(taught[0], Path("copy"))
    content = json.loads((file := out / "labels/train.json").read_text())
    for item in content["annotations"]:
        item["bbox"] = [500, 300, 30, 30]
    for category in content["categories"]:
        category["name"] = category["name"].upper()
    file.write_text(json.dumps(content))
    with pytest.raises(UserError, match=r"(?s)The student is refused.*more --minutes"):
        specialise_in_steps(clip, patch_model, out, steps=10)
    assert Bundle.open(out).digest == Bundle.open(taught[0]).digest
    assert json.loads(file.read_text()) == content
    report = json.loads((out / "report.json").read_text())
    assert (report["accepted"], list(report["classes"])) == ([], ["blue", "red"])


def test_footage_with_too_few_objects_is_refused_and_leaves_nothing(patch_model):
    empty = write_clip(Path("empty.mp4"), 30, draw=lambda frame: picture(frame)[..., :1].repeat(3, 2))
    refusal = tracklane("specialise", empty, "--out", "out", "--model", patch_model.folder, status=1).stderr
    assert "Too few objects" in refusal and "longer or busier footage" in refusal and not Path("out").exists()


def test_no_ones_files_or_labels_are_overwritten():
    with open_run_directory(Path("ours"), RunKey("a.mp4", "patches", ()), 0) as directory:
        directory.labels.mkdir()
    Path("theirs/labels").mkdir(parents=True)
    for folder, cause in (("ours", "its source changed"), ("theirs", "would be overwritten")):
        with (
            pytest.raises(UserError, match=cause),
            open_run_directory(Path(folder), RunKey("b.mp4", "patches", ()), 0),
        ):
            pass


def test_format_1_of_an_unfinished_run():
    sample = Path(__file__).with_name("specialise_format_1.json")
    Path("out/.work").mkdir(parents=True)
    shutil.copy(sample, "out/specialise.json")
    key = RunKey("/video/day", "detr-resnet-50", ("person",))
    with open_run_directory(Path("out"), key, began=10, clock=lambda: 12) as directory:
        directory.save()
    expected = json.loads(sample.read_text()) | {"seconds": 452.5}
    assert json.loads(Path("out/specialise.json").read_text()) == expected


def test_frames_come_from_all_over_a_recording_however_little_time_there_is(clip):
    assert [round(frame.pts) for frame in footage.sample(str(clip), 4)] == [0, 1, 2, 3]
    times = []
    for frame in footage.sample(str(clip), 80, seconds=10, clock=lambda: len(times)):  # A second for each.
        times.append(frame.pts)
    assert times == pytest.approx(np.arange(10) * 0.4, abs=0.06)


def test_a_file_that_cannot_be_read_does_not_spoil_a_folder(clip, caplog):
    Path("day").mkdir()
    Path("day/1.mp4").write_text("not a video")
    shutil.copy(clip, "day/2.mp4")
    assert not footage.is_live("day")
    assert len(list(footage.sample("day", 8))) == 4 and "1 of the files cannot be read" in caplog.text


def test_a_live_camera_is_watched_and_one_that_is_down_is_named(clip):
    times = [frame.pts for frame in itertools.islice(footage.watch(str(clip), 120, 0.2), 4)]
    assert len(times) == 4 and np.diff(times).min() > 0.09
    # This camera loops for ever, so only the time limit ends the list.
    assert all(frame.pts < 60 for frame in footage.watch(str(clip), 0.2, 0.2))
    with pytest.raises(UserError, match=r"Cannot read rtsp://admin:\*+@127"):
        list(footage.watch("rtsp://admin:secret@127.0.0.1:9/a", 30, 1))


def test_the_odd_frames_out_are_labelled_first():
    for number, frame in enumerate([0, 1, 0, 1, 50, 0, 25]):
        write_image(f"{number}.jpg", frame)
    order = [file.stem for file in most_varied_first(sorted(Path().glob("*.jpg")))]
    assert set(order[:3]) == {"0", "4", "6"} and len(set(order)) == 7


def test_what_only_one_view_shows_is_not_taught(patch_model):
    class OneEyed(Detector):
        def detect_image(self, image):
            found = super().detect_image(image)
            return found if image[300, 80, 2] > 170 else found.only(["red"])

    found = label_picture(OneEyed(patch_model.manifest, open_runner(patch_model)), picture(10), ())
    assert [(item.label, item.counts) for item in found] == [("red", True), ("blue", False)]
    assert overlap(found[0].box, red_box(10)) > 0.9


def images_with(*counts):
    """Returns a hundred frames. For each (label, count), the first `count` of them show that class."""
    return [
        LabelledImage(
            Path(), Size(100, 100), [Annotation(name, (0, 0, 50, 50)) for name, count in counts if n < count]
        )
        for n in range(100)
    ]


def test_a_rare_class_is_left_out_unless_it_was_asked_for():
    training, held_out = label_set.split_by_time(images_with(("a", 60), ("b", 10)))
    assert len(training) == 51 and label_set.learnable_classes(training, held_out, (), False) == ["a"]
    with pytest.raises(UserError, match=r"10 and 0 of 'b'(.|\n)*fewer --classes"):
        label_set.learnable_classes(training, held_out, ("a", "b"), False)


def test_a_class_that_is_learned_poorly_is_left_out_unless_it_was_asked_for():
    images, box = images_with(("a", 100), ("b", 20)), [0, 0, 0.5, 0.5]
    expected = [
        Detections.of([box] * len(names), [1] * len(names), names)
        for names in ([item.label for item in image.annotations] for image in images)
    ]
    student = Predictions([each.only(["a"]) for each in expected], 0.5, 0.01)
    report = Evaluation(images, student, Predictions(expected, 0.5, 0.3)).report("t", ["a", "b"])
    assert (report.classes["b"].missed, report.overall.agreement, report.speed_up) == (20, 0.909, 30)
    assert accepted_classes(report, (), Path()) == ["a"]
    with pytest.raises(UserError, match="0% with its teacher on 'b'"):
        accepted_classes(report, ("a", "b"), Path())


def test_what_moves_is_pasted_with_its_box_and_nothing_comes_from_unrelated_pictures():
    def crossing(number):
        return [20 + 25 * number, 60, 80 + 25 * number, 160]

    def read(number):
        return LabelledPicture(
            picture(number, crossing), np.array([crossing(number), BLUE_BOX], float), [0, 1]
        )

    paster, random, pasted = Paster(21, read), np.random.default_rng(0), 0
    for number in range(10):
        pixels, boxes, class_ids = paster.paste(read(number), 4, random)
        assert class_ids == [0, 1] + [0] * (len(boxes) - 2)
        for left, top, right, bottom in boxes[2:].astype(int):
            red, green, _ = pixels[top:bottom, left:right].mean((0, 1))
            assert red > green + 60
            pasted += 1
    assert pasted > 8
    noise = random.integers(256, size=(9, 360, 640, 3), dtype=np.uint8)
    assert not len(Paster(9, lambda number: read(number)._replace(pixels=noise[number])))
