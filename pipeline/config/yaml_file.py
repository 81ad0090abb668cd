"""Reads YAML that people wrote, within limits that are checked before anything is built from it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from tracklane.engines.errors import UserError

MAX_BYTES = 16 * 2**20
MAX_DEPTH = 20
MAX_VALUES = 1_000_000
"""The limit on the number of values in a file, with every alias counted as what it stands for."""
_MERGE_KEY = "<<"
_TEXT = "tag:yaml.org,2002:str"


class _Loader(yaml.CSafeLoader):
    """A safe loader that keeps keys, an `aspect` and the attributes in an alert's `when` as they were typed.

    A camera or an attribute's value may be `01` or `no`, and YAML 1.1 reads `16:9` as a number in base 60.
    """

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                continue
            is_merge = key.value == _MERGE_KEY and not key.style  # In quotes, it is an ordinary key.
            if not is_merge:
                key.tag = _TEXT
            if key.value.lower() == "aspect" and isinstance(value, yaml.ScalarNode) and ":" in value.value:
                value.tag = _TEXT
            if key.value.lower() == "when":
                _keep_attribute_values(value)
        super().flatten_mapping(node)


def _keep_attribute_values(when: yaml.Node) -> None:
    for key, attributes in _entries(when):
        if str(key.value).lower() not in ("attribute", "attributes"):
            continue
        for _, values in _entries(attributes):
            for value in values.value if isinstance(values, yaml.SequenceNode) else [values]:
                if isinstance(value, yaml.ScalarNode):
                    value.tag = _TEXT


def _entries(node: yaml.Node) -> list[tuple[yaml.Node, yaml.Node]]:
    return node.value if isinstance(node, yaml.MappingNode) else []


def read_yaml(path: Path) -> Any:
    """Returns a YAML file's content. A `UserError` says what is wrong, for the caller to add the path to."""
    try:
        with path.open("rb") as file:
            text = file.read(MAX_BYTES + 1)
        if len(text) > MAX_BYTES:
            raise UserError(f"a configuration may hold {MAX_BYTES // 2**20} MB at most.")
        _check_structure(text)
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


class _Extent(NamedTuple):
    """The size of a node with its aliases expanded."""

    values: int
    height: int
    """How many levels of lists and mappings it has. A scalar has none."""


@dataclass
class _OpenCollection:
    """A list or mapping whose end the parser has not reached."""

    anchor: str | None
    values_before: int
    """How many values the file had before this collection began."""
    keys: set[str] | None
    """A mapping's keys so far. None for a list."""
    child_count: int = 0
    child_height: int = 0
    """The height of its highest child so far."""

    def add_child(self, event: yaml.NodeEvent) -> None:
        """Counts a child, and refuses a repeated key. A mapping's children are keys and values in turn."""
        if self.keys is not None and self.child_count % 2 == 0 and isinstance(event, yaml.ScalarEvent):
            if event.value in self.keys and event.value != _MERGE_KEY:
                raise _error_at(event, f"{event.value!r} is given twice")
            self.keys.add(event.value)
        self.child_count += 1


def _check_structure(text: bytes) -> None:
    """Refuses YAML that has too many values, is nested too deeply, or repeats a key.

    It reads only the parser's events, because a few aliases can stand for more than memory holds.
    """
    values = 0
    stack: list[_OpenCollection] = []
    anchored: dict[str | None, _Extent] = {}
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.NodeEvent) and stack:
            stack[-1].add_child(event)
        height = 0  # That of the node which this event completes.
        if isinstance(event, yaml.CollectionStartEvent):
            keys: set[str] | None = set() if isinstance(event, yaml.MappingStartEvent) else None
            stack.append(_OpenCollection(event.anchor, values_before=values, keys=keys))
            anchored[event.anchor] = _Extent(1, MAX_DEPTH + 1)  # Used within itself, it would have no end.
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            closed = stack.pop()
            height = closed.child_height + 1
            anchored[closed.anchor] = _Extent(values - closed.values_before, height)
        elif isinstance(event, yaml.AliasEvent):
            extent = anchored.get(event.anchor, _Extent(values=1, height=0))
            values += extent.values
            height = extent.height
        elif isinstance(event, yaml.ScalarEvent):
            values += 1
        if stack:
            stack[-1].child_height = max(stack[-1].child_height, height)
        if len(stack) + height > MAX_DEPTH:
            raise _error_at(event, "nested too deeply")
        if values > MAX_VALUES:
            raise UserError(f"a configuration may hold {MAX_VALUES:,} values at most.")


def _error_at(event: yaml.Event, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)  # type: ignore[arg-type]
