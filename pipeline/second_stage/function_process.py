"""The program that runs a user's attribute function, apart from the worker that needs its answers.

It is given the function's name, and the descriptor of a socket. It replies once when it has loaded the
function, and then once to each list of crops. A reply is the values, or a text that says what went wrong.
"""

import importlib
import math
import os
import runpy
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from importlib.metadata import entry_points
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, cast

from tracklane.pipeline.domain.attributes import ENTRY_POINTS, MAX_VALUE_LENGTH

_Function = Callable[[list[Any]], Iterable[Any]]


def _load(name: str) -> _Function:
    place, _, member = name.rpartition(":")
    if not place:
        if not (registered := entry_points(group=ENTRY_POINTS, name=name)):
            raise LookupError(f"no installed package has an entry point {name!r} in {ENTRY_POINTS}")
        return cast(_Function, registered[name].load())
    if place.endswith(".py"):
        sys.path.insert(0, str(Path(place).parent))  # As when Python runs a file.
        members = runpy.run_path(place, run_name=Path(place).stem)
    else:
        members = vars(importlib.import_module(place))
    if not callable(members.get(member)):
        raise LookupError(f"{place} has no function {member!r}")
    return cast(_Function, members[member])


def _scores(answer: Any) -> dict[str, float]:
    """Converts a function's answer about one crop: None, a value, or a value and its score."""
    value, score = answer if isinstance(answer, tuple | list) and len(answer) == 2 else (answer, 1.0)
    value = value.item() if hasattr(value, "item") else value  # A number of NumPy or a library like it.
    if not isinstance(value, str | int | float | None):
        raise TypeError(f"a value is text or a number, and not {type(value).__name__}")
    if not (math.isfinite(score := float(score)) and 0 <= score <= 1):
        raise ValueError(f"a score is from 0 to 1, and not {score}")
    text = "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
    text = " ".join("".join(each if each.isprintable() else " " for each in text).split())
    return {text[:MAX_VALUE_LENGTH]: score} if text else {}


def _answer(function: _Function, crops: list[Any]) -> list[dict[str, float]]:
    answers = function(crops)
    if isinstance(answers, str) or not isinstance(answers, Iterable):
        raise TypeError(f"it must return a list with a value for each crop, and not {type(answers).__name__}")
    scores = list(map(_scores, answers))
    if len(scores) != len(crops):
        raise ValueError(f"it returned {len(scores)} values for {len(crops)} crops")
    return scores


def _describe(error: BaseException) -> str:
    origin = traceback.extract_tb(error.__traceback__)[-1]
    is_ours = origin.filename == __file__ or origin.filename.startswith("<")
    return f"{type(error).__name__}: {error}" + (
        "" if is_ours else f" ({origin.filename}, line {origin.lineno})"
    )


def _exit_with_parent(parent_pid: int) -> None:
    while os.getppid() == parent_pid:
        time.sleep(0.5)
    os._exit(1)


def _serve(name: str, connection: Connection) -> None:
    try:
        function = _load(name)
    except Exception as error:
        connection.send(_describe(error))
        return
    connection.send([])
    while True:
        crops = connection.recv()
        try:
            connection.send(_answer(function, crops))
        except Exception as error:
            connection.send(_describe(error))


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, args=[os.getppid()], daemon=True).start()
    os.nice(10)  # Detection comes first.
    try:
        _serve(sys.argv[1], Connection(int(sys.argv[2])))
    except (EOFError, ConnectionError):
        os._exit(0)
