"""Reading Pascal VOC, COCO JSON and YOLO text, as people's tools lay them out and get them wrong."""

import logging
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from tests.support.labelled import (
    objects,
    voc_text,
    write,
    write_coco,
    write_image,
    write_voc,
    write_yolo,
    yolo_text,
)
from tests.support.patches import HEIGHT, WIDTH
from tracklane.engines.errors import UserError
from tracklane.training.datasets import Dataset

FRAMES = {"train": [0, 10], "val": [20, 30]}


def read(path="d", split=None):
    """Returns each image's labels and boxes, by its name."""
    images = Dataset(Path(path)).read(split)
    return {
        image.path.stem: [(item.label, tuple(np.round(item.box, 4))) for item in image.annotations]
        for image in images
    }


def expected(frames):
    return {str(frame): objects(frame) for frame in frames}


def devkit(split, frames):
    write_voc("d/VOC2007/JPEGImages", "d/VOC2007/Annotations", frames)
    write_image(f"d/VOC2007/SegmentationClass/{frames[0]}.png")
    write(f"d/VOC2007/ImageSets/Main/{split}.txt", "\ufeff" + "\r\n\r\n".join(map(str, frames)))
    write(f"d/VOC2007/ImageSets/Main/red_{split}.txt", "0 -1")


def roboflow_folder(split):
    return "d/valid" if split == "val" else f"d/{split}"


def roboflow_voc(split, frames):
    write_voc(roboflow_folder(split), roboflow_folder(split), frames)


def roboflow_coco(split, frames):
    folder = roboflow_folder(split)
    write_coco(folder, f"{folder}/_annotations.coco.json", frames)


def coco_itself(split, frames):
    write_coco(f"d/{split}2017", f"d/annotations/instances_{split}2017.json", frames)
    write(f"d/annotations/captions_{split}2017.json", '{"images": []}')


def roboflow_yolo(split, frames):
    folder = roboflow_folder(split)
    write_yolo(f"{folder}/images", f"{folder}/labels", frames)
    write_yolo("train/images", "train/labels", [40])  # What `../train` would be, taken at its word.
    write(
        "d/data.yaml",
        "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnc: 2\nnames: [blue, red]",
    )


def ultralytics_from_elsewhere(split, frames):
    write_yolo(f"d/images/{split}", f"d/labels/{split}", frames)
    write(
        "d/own.yml",
        "path: /gone\rtrain: C:\\data\\images\\train\rval: [images/val]\rnames:\r  0: blue\r  1: red",
    )


def darknet(split, frames):
    write_yolo("d/obj", "d/obj", frames)
    write("d/obj.names", "blue\nred\n")
    write(f"d/{split}.txt", "\n".join(f"data/obj/{frame}.png" for frame in frames))


@pytest.mark.parametrize(
    "layout",
    [devkit, roboflow_voc, roboflow_coco, coco_itself, roboflow_yolo, ultralytics_from_elsewhere, darknet],
)
def test_each_layout_gives_the_same_splits(layout):
    for split, frames in FRAMES.items():
        layout(split, frames)
    assert read(split="Train") == expected(FRAMES["train"])
    assert read() == read(split="valid") == read(split="val") == expected(FRAMES["val"])
    with pytest.raises(UserError, match=r"no split 'test'|names ../test/images, which is not there"):
        read(split="test")


@pytest.mark.parametrize(
    ("file", "images", "options"),
    [
        ("d/annotations/instances_val.json", "d/images/val", {}),
        ("d/annotations/instances_default.json", "d/images/default", {"encoding": "utf-8-sig"}),
        ("d/labels.JSON", "d/data", {"encoding": "utf-16"}),
        ("d/result.json", "d/images", {"prefix": "C:\\Users\\me\\"}),
        ("d/result.json", "d/images", {"prefix": "images\\"}),
    ],
)
def test_cocos_images_are_found_in_the_usual_places(file, images, options):
    write_coco(images, file, [0, 10], **options)
    assert read() == read(file) == expected([0, 10])


def test_cocos_splits_and_mistakes():
    for split in ("train", "extra"):
        write_coco(f"d/{split}", f"d/{split}/a.json", [0, 10])
    Path("d/extra/10.png").unlink()
    write("results.json", "[]")
    for path, split, cause in [
        ("d", None, "--split among: extra/a.json, train/a.json"),
        ("d", "extra", "1 of the 2 images .* 10.png"),
        ("results.json", None, "not COCO JSON"),
    ]:
        with pytest.raises(UserError, match=cause):
            read(path, split)


def one_yolo_file(text):
    write_image("d/0.png")
    write("d/classes.txt", "blue\nred")
    write("d/0.txt", text)


@pytest.mark.parametrize(
    "retype",
    [
        lambda text: text.replace(" ", "\t").replace("\n", "\r\n\r\n"),
        lambda text: text.replace(" ", ","),
        lambda text: text.replace(" ", ", "),
        lambda text: text.replace(" ", ";").replace(".", ","),
        lambda text: f"Labels of 2 patches\nclass x y w h\n{text}".encode("utf-16"),
        lambda text: text.replace("\n1 ", "\n1.0 "),
    ],
)
def test_yolo_rows_as_people_save_them(retype):
    one_yolo_file(retype(yolo_text(objects(0))))
    assert read() == expected([0])


def test_polygons_empty_files_and_images_without_one(caplog):
    one_yolo_file("1 0.5 0.25 0.75 0.5 0.25 1")
    write_image("d/1.png")
    write_image("d/2.png")
    write("d/1.txt", "")
    with caplog.at_level(logging.INFO):
        assert read() == {"0": [("red", (WIDTH / 4, HEIGHT / 4, WIDTH * 3 / 4, HEIGHT))], "1": [], "2": []}
    assert "without a label file, taken as empty: 1" in caplog.text


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("2 .5 .5 .1 .1", "2 is none of the classes"),
        ("0 .5 .5 .1", "3 numbers"),
        ("0 .5 .5 .1 .1 .9", "5 numbers"),
        ("0 120 80 30 30", "pixels"),
        ("red .5 .5 .1 .1", "not a class's number"),
        ("0 .5 nan .1 .1", "not a class's number"),
    ],
)
def test_an_ambiguous_yolo_row_is_named(row, cause):
    one_yolo_file(f"\n{row}")
    with pytest.raises(UserError, match=f"0.txt, line 2: .*{cause}"):
        read()


def test_voc_boxes_are_corrected_and_counted(caplog):
    write_image("d/0.jpg")
    part = "<part><name>hand</name><bndbox><xmin>1</xmin></bndbox></part>"
    items = [("Red", (-5, 10, 30.5, 9999), part), ("red ", (40, 30, 20, 10), "<difficult>1</difficult>")]
    write(
        "d/0.xml",
        voc_text([*items, ("red", (5, 5, 5, 9)), ("red", (WIDTH + 1, 5, WIDTH + 9, 9))], size=(0, 0)),
    )
    with caplog.at_level(logging.INFO):
        (image,) = Dataset(Path("d")).read(None)
    assert [(item.label, item.box, item.difficult) for item in image.annotations] == [
        ("Red", (0, 10, 30.5, HEIGHT), False),
        ("Red", (20, 10, 40, 30), True),
    ]
    assert all(count in caplog.text for count in ("clipped to the picture: 1", "dropped: 2", "ignored: 1"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (voc_text([("red", (1, "top", 5, 5))]), "line 3: bndbox/ymin is 'top'"),
        (voc_text([("", (1, 1, 5, 5))]), "line 3: the class has no name"),
        (voc_text([("red", (1, 1, "inf", 5))]), "line 3: .* finite"),
        (
            voc_text([("red", (1, 1, 5, 5))], size=(HEIGHT, WIDTH)),
            f"line 3: .* for an image of {HEIGHT}x{WIDTH}",
        ),
        (voc_text([])[:-5], "not valid XML.* line 3"),
    ],
)
def test_an_ambiguous_voc_file_is_named(text, cause):
    write_image("d/0.jpg")
    write("d/0.xml", text)
    with pytest.raises(UserError, match=f"0.xml.*{cause}"):
        read()


def test_a_voc_file_is_never_paired_with_another_splits_image():
    write_voc("d/images/train", "d/annotations/train", [0])
    write_voc("d/images/val", "d/annotations/val", [0])
    assert Dataset(Path("d")).read("val")[0].path.parent.name == "val"
    Path("d/images/val/0.png").unlink()
    with pytest.raises(UserError, match=r"val/0\.xml has no image"):
        read()


def test_labels_follow_an_image_that_was_resized():
    write_image("d/0.jpg")
    write("d/0.xml", voc_text([("red", (20, 40, 60, 80))], size=(2 * WIDTH, 2 * HEIGHT)))
    assert read() == {"0": [("red", (10, 20, 30, 40))]}


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize(
    ("orientation", "labelled_upright"),
    [*((n, True) for n in range(1, 9)), *((n, False) for n in range(5, 9))],
)
def test_boxes_lie_on_their_objects_whatever_the_exif_rotation(orientation, labelled_upright, suffix):
    stored, exif = Image.new("RGB", (96, 64)), Image.Exif()
    stored.paste("white", (8, 16, 32, 24))
    exif[ExifTags.Base.Orientation] = orientation
    stored.info["exif"] = exif.tobytes()
    labelled = ImageOps.exif_transpose(stored) if labelled_upright else stored
    write("d/0.xml", voc_text([("spot", labelled.getbbox())], labelled.size))
    stored.save(f"d/0.{suffix}", exif=exif)
    (image,) = Dataset(Path("d")).read(None)
    rows, columns = np.nonzero(image.read().min(axis=2) > 128)
    assert image.read().shape[:2] == image.size
    assert image.annotations[0].box == (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)


def test_a_stray_text_file_does_not_pass_for_the_labels(caplog):
    write_voc("d", "d", [0, 10])
    write("d/0.txt", "")
    assert read() == expected([0, 10]) and "YOLO text labels too" in caplog.text


def test_one_split_of_a_yolo_data_set_keeps_its_names():
    roboflow_yolo("train", [0])
    assert read("d/train") == read("d/train/images") == expected([0])


@pytest.mark.parametrize(("splits", "path"), [("train: train", "d"), ("", "d"), ("train: train", "d/train")])
def test_keypoints_are_not_taken_for_a_polygon(splits, path):
    write_image("d/train/0.png")
    write("d/train/0.txt", "0 .5 .5 .5 .5  .4 .4 .6 .6")
    write("d/data.yaml", f"names: [red]\nkpt_shape: [2, 2]\n{splits}")
    assert read(path) == {"0": [("red", (WIDTH / 4, HEIGHT / 4, WIDTH * 3 / 4, HEIGHT * 3 / 4))]}


def test_a_label_file_in_another_encoding_is_named():
    one_yolo_file("# Étiquettes\n0 .5 .5 .1 .1".encode("latin-1"))
    with pytest.raises(UserError, match=r"0\.txt is not UTF-8 or UTF-16 text"):
        read()


def test_a_folder_without_labels_and_a_broken_image_are_refused():
    write_image("d/0.png")
    with pytest.raises(UserError, match="holds no Pascal VOC, COCO JSON or YOLO"):
        read()
    write("d/0.txt", "0 .5 .5 .1 .1")
    write("d/0.png", "cut")
    with pytest.raises(UserError, match=r"0\.png is not an image"):
        read()


def test_real_data_sets(shared_data):
    cells = Dataset(shared_data / "bccd")
    assert [len(cells.read(split)) for split in ("train", "val", "test")] == [205, 87, 72]
    parcels = Dataset(shared_data / "parcels").read("train")
    rows = [file.read_text().splitlines() for file in sorted(shared_data.glob("parcels/train/labels/*"))]
    assert [len(image.annotations) for image in parcels] == list(map(len, rows))
