"""Reading MOTChallenge detections, as people and spreadsheets save them."""

import re
from pathlib import Path

import pytest

from tracklane.engines.errors import UserError
from tracklane.pipeline.outputs import mot_text

CLEAN = "1,-1,10.5,20,30,40,0.9,-1,-1,-1\n2,-1,-11,21,31,41,0.25,-1,-1,-1\n"
ROWS = [[1, 10.5, 20, 30, 40, 0.9], [2, -11, 21, 31, 41, 0.25]]


def read(content):
    Path("det.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
    return mot_text.read_detections(Path("det.txt")).tolist()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", ",\n", "\n\n", "\n,,,,,\n", "\n# note\n")),
        *(CLEAN.replace(",", separator) for separator in (", ", ";", "\t", " ", "   ", "|")),
        re.sub("[^,\n]+", r'"\g<0>"', CLEAN),
        *(CLEAN.replace(",", separator).replace(".", ",") for separator in ";\t "),
        CLEAN.replace(",-1,-1,-1", ""),
        CLEAN.replace("1,-1,10", "1.0,,10"),
        "\n".join(reversed(CLEAN.splitlines())),
        "Caf\xe9, every frame\n".encode("cp1252") + CLEAN.encode(),
        "2026-03-01 door\n" + CLEAN,
        "Frame,ID,bb_left,bb_top,bb_width,bb_height,conf,x,y,z\n" + CLEAN,
        "score,frame,w,h,x,y\n0.9,1,30,40,10.5,20\n0.25,2,31,41,-11,21",
    ],
    ids=repr,
)
def test_files_as_people_save_them(content):
    assert read(content) == ROWS


@pytest.mark.parametrize("row", ["1,-1,1,2,3,4", "1,-1,1,2,3,4,-1,-1,-1,-1"])
def test_without_scores_all_detections_are_sure(row):
    assert read(row) == [[1, 1, 2, 3, 4, 1]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN + "\n3,-1,5,6", "line 4 is not frame"),
        (CLEAN.replace("21", '"1,021"'), "line 2 is not frame"),
        ("1;-1;10,5;20;30;40\n2;-1;1.021;20;30;40", "line 2 has a point"),
        ("1,2,3", "line 1 is not frame"),
        ("x,-1,1,2,3,4,0.9\n" + CLEAN, "line 1 is not frame"),
        (CLEAN.replace("31", "wide"), "line 2 is not frame"),
        (CLEAN.replace("31", "nan"), "line 2 has a number"),
        (CLEAN.replace("31", "-31"), "line 2 has a negative"),
        (CLEAN.replace("2,", "2.5,"), "line 2 does not start"),
        ("frame,id,x1,y1,x2,y2,score,a,b,c\n" + CLEAN, "its columns are"),
        ('{"boxes": []}', "no rows"),
        (b"\x89PNG\x00\xff\xfe", "no rows"),
        (CLEAN * 2001, "more than 2000"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_what_is_wrong_is_named(content, cause):
    with pytest.raises(UserError, match=cause):
        read(content)


@pytest.mark.parametrize(
    ("content", "flag", "name"),
    [
        ("3,7,10,20,30,40", True, ""),
        ("3,7,10,20,30,40,0,-4.1,-7.3,0", False, ""),
        ("3,7,10,20,30,40,0,12,0.5", False, "12"),
        ("3;7;10;20;30;40;0,9; van \r\n", True, "van"),
        ('type,frame,track_id,x,y,w,h\n"fire engine",3,7,10,20,30,40', True, "fire engine"),
    ],
)
def test_labels_have_ids_and_may_have_flags_and_classes(content, flag, name):
    Path("gt.txt").write_text(content)
    labels = [each.tolist() for each in mot_text.read_labels(Path("gt.txt"))]
    assert labels == [[[3, 7, 10, 20, 30, 40]], [flag], [name]]


def test_the_size_limit(monkeypatch):
    monkeypatch.setattr(mot_text, "MAX_BYTES", len(CLEAN) - 1)
    with pytest.raises(UserError, match="larger"):
        read(CLEAN)
