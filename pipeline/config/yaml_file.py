"""Reads YAML that people wrote, within limits that are checked before anything is built from it."""

from pathlib import Path
from typing import Any

import yaml

from tracklane.engines.errors import UserError

MAX_BYTES = 16 * 2**20
MAX_DEPTH = 20
MAX_VALUES = 1_000_000
"""With every alias counted as what it stands for."""


class _Loader(yaml.CSafeLoader):
    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        """Keeps keys as typed: a camera may be named `01` or `no`."""
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and (key.value != "<<" or key.style):
                key.tag = "tag:yaml.org,2002:str"
        super().flatten_mapping(node)


def read_yaml(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            text = file.read(MAX_BYTES + 1)
        if len(text) > MAX_BYTES:
            raise UserError(f"a configuration may hold {MAX_BYTES // 2**20} MB at most.")
        _survey(text)
        return yaml.load(text, _Loader)
    except OSError as error:
        raise UserError(f"{error.strerror}.") from None
    except yaml.MarkedYAMLError as error:  # Its own text would quote the line, password and all.
        # What is not closed is noticed only at the end of the file.
        mark = error.context_mark if "end of stream" in str(error.problem) else error.problem_mark
        raise UserError(f"line {mark.line + 1 if mark else 1} is not valid YAML: {error.problem}.") from None
    except yaml.YAMLError:
        raise UserError("it is not text in UTF-8 or UTF-16. Save it as UTF-8.") from None
    except ValueError as error:  # Such as a date that does not exist.
        raise UserError(f"it is not valid YAML: {error}.") from None


class _Open:
    """A list or mapping whose end is still to come."""

    def __init__(self, event: yaml.CollectionStartEvent, values_before: int) -> None:
        self.anchor, self.values_before = event.anchor, values_before
        self.keys: set[str] | None = set() if isinstance(event, yaml.MappingStartEvent) else None
        self.children = self.height = 0


def _survey(text: bytes) -> None:
    """Refuses what is too large or too deep, and a key that is given twice."""
    values = 0
    open_now: list[_Open] = []
    anchored: dict[str | None, tuple[int, int]] = {}
    for event in yaml.parse(text, _Loader):
        problem, height = "", 0
        if isinstance(event, yaml.NodeEvent) and open_now:
            parent = open_now[-1]
            if parent.keys is not None and parent.children % 2 == 0 and isinstance(event, yaml.ScalarEvent):
                if event.value in parent.keys and event.value != "<<":
                    problem = f"{event.value!r} is given twice"
                parent.keys.add(event.value)
            parent.children += 1
        if isinstance(event, yaml.CollectionStartEvent):
            open_now.append(_Open(event, values))
            anchored[event.anchor] = 1, MAX_DEPTH + 1  # Used within itself, it would have no end.
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            closed = open_now.pop()
            height = closed.height + 1
            anchored[closed.anchor] = values - closed.values_before, height
        elif isinstance(event, yaml.AliasEvent):
            size, height = anchored.get(event.anchor, (1, 0))
            values += size
        elif isinstance(event, yaml.ScalarEvent):
            values += 1
        if open_now:
            open_now[-1].height = max(open_now[-1].height, height)
        if len(open_now) + height > MAX_DEPTH:
            problem = "nested too deeply"
        if problem:
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)  # type: ignore[arg-type]
        if values > MAX_VALUES:
            raise UserError(f"a configuration may hold {MAX_VALUES:,} values at most.")
