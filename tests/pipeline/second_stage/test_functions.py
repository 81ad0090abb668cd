"""A user's function: what it may return, and that it cannot harm its caller."""

import contextlib
from pathlib import Path

import numpy as np
import pytest

from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.crops import CropId, CropNote, Outcome
from tracklane.pipeline.second_stage import functions
from tracklane.pipeline.second_stage.functions import FunctionAnswerer

SOURCE = """
import os, time
import numpy as np

ANSWERS = ["a\\n b", ("c", 0.25), None, np.int64(7), True, " ", "x" * 999, ("d", 2), {"e": 1}]

def answer(crops):
    numbers = [int(crop[0, 0, 0]) for crop in crops]
    crops[0][:] = 0
    if 100 in numbers:
        raise KeyError("mine")
    if 101 in numbers:
        os.abort()
    if 102 in numbers:
        time.sleep(1000)
    return "ab" if 103 in numbers else [ANSWERS[number] for number in numbers if number != 104]
"""


@pytest.fixture
def answerer(tmp_path):
    Path("own.py").write_text(SOURCE)
    with contextlib.closing(FunctionAnswerer(f"{tmp_path}/own.py:answer")) as opened:
        yield opened


def ask(answerer, *numbers):
    """Returns the scores for crops of these shades, or None for each that failed."""
    notes = [CropNote(CropId(0, number, "a"), "car", "", 0, 0, 1, False, False) for number in numbers]
    crops = [np.frombuffer(bytes([number] * 12), np.uint8).reshape(2, 2, 3) for number in numbers]
    return [None if each.outcome is Outcome.FAILED else each.scores for each in answerer.answer(notes, crops)]


def test_values_become_short_text_on_one_line_and_a_bad_one_costs_only_its_crop(answerer, caplog):
    good = [{"a b": 1}, {"c": 0.25}, {}, {"7": 1}, {"true": 1}, {}, {"x" * 200: 1}]
    assert ask(answerer, 100, *range(9), 103, 104) == [None, *good, None, None, None, None]
    assert "KeyError: 'mine'" in caplog.text and "own.py, line 11" in caplog.text


def test_a_function_that_crashes_is_started_again(answerer, monkeypatch):
    monkeypatch.setattr(functions, "_CRASH_REST_SECONDS", 0)
    assert ask(answerer, 101) == [None]
    assert ask(answerer, 1) == [{"c": 0.25}]


def test_a_function_that_hangs_is_ended_and_then_left_alone(answerer, monkeypatch, caplog):
    monkeypatch.setattr(functions, "CALL_SECONDS", 0.2)
    assert ask(answerer, 102) == [None] and "it took more than 0.2 s" in caplog.text
    assert ask(answerer, 1) == [None]


def test_a_function_is_found_by_its_module_or_its_entry_point(tmp_path, monkeypatch):
    Path("own.py").write_text(SOURCE)
    (package := Path("own-1.dist-info")).mkdir()
    (package / "METADATA").write_text("Name: own\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[tracklane.attributes]\nletters = own:answer\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    for name in "own:answer", "letters":
        with contextlib.closing(FunctionAnswerer(name)) as answerer:
            assert ask(answerer, 1) == [{"c": 0.25}]
    with pytest.raises(UserError, match="own has no function 'other'"):
        FunctionAnswerer("own:other").load()
