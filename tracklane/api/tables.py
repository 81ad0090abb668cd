"""`tracklane.to_dataframe`: results as a pandas table."""

import itertools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from tracklane.api.attribute_columns import attribute_columns
from tracklane.pipeline.domain.messages import EventMessage, FrameMessage, TrackedObject

if TYPE_CHECKING:
    import pandas

    from tracklane.api.result import Result

_ROWS_AT_ONCE = 10_000
"""As Python objects, rows take five times the memory that they do in a table."""
# "Int64" holds whole numbers beside missing ones, where pandas would turn the whole column into floats.
_OBJECT_COLUMNS = {
    "camera": "string",
    "frame": "int64",
    "time": "float64",
    "pts": "float64",
    "id": "Int64",
    "label": "string",
    "class_id": "Int64",
    "score": "float64",
    "left": "float64",
    "top": "float64",
    "right": "float64",
    "bottom": "float64",
    "x": "Float64",
    "y": "Float64",
    "speed": "Float64",
}
_EVENT_FIELDS = {
    "camera": "string",
    "frame": "int64",
    "time": "float64",
    "event_id": "string",
    "type": "string",
    "id": "Int64",
    "label": "string",
    "class_id": "Int64",
    "name": "string",
    "direction": "string",
    "seconds": "Float64",
    "reason": "string",
}
_EVENT_COLUMNS = _EVENT_FIELDS | dict.fromkeys(
    ("left", "top", "right", "bottom", "x", "y", "speed"), "Float64"
)


def to_dataframe(
    results: "Iterable[Result | FrameMessage | EventMessage]", *, events: bool = False
) -> "pandas.DataFrame":
    """Returns a table with a row for each object in each frame, or with `events` a row for each event.

    `results` come from `track`, or from a `Client`'s `tracks` or `events`. They are read one at a time, so
    the iterator can be passed as it is. IDs stay whole numbers, and are `<NA>` where there is none. Each
    attribute that occurs adds the columns `NAME_value` and `NAME_score`.
    """
    import pandas  # noqa: PLC0415  (It is optional, and needed only here.)

    types = _EVENT_COLUMNS if events else _OBJECT_COLUMNS
    rows_of = _event_rows if events else _object_rows
    rows = itertools.chain.from_iterable(map(rows_of, results))

    def table_of(chunk: list[tuple[Any, ...]]) -> "pandas.DataFrame":
        *columns, attributes = zip(*chunk, strict=True) if chunk else [()] * (len(types) + 1)
        typed = zip(types.items(), columns, strict=True)
        table = {name: pandas.Series(values, dtype=dtype) for (name, dtype), values in typed}
        for (value_name, values), (score_name, scores) in attribute_columns(attributes):
            table[value_name] = pandas.Series(values, dtype="string")
            table[score_name] = pandas.Series(scores, dtype="Float64")
        return pandas.DataFrame(table)

    tables = [table_of(list(itertools.islice(rows, _ROWS_AT_ONCE)))]
    while chunk := list(itertools.islice(rows, _ROWS_AT_ONCE)):
        tables.append(table_of(chunk))
    return pandas.concat(tables, ignore_index=True)


def _object_rows(frame: "Result | FrameMessage | EventMessage") -> Iterator[tuple[Any, ...]]:
    if isinstance(frame, EventMessage):
        raise TypeError("For a table of events, call to_dataframe(..., events=True).")
    for each in frame.objects:
        yield (
            frame.camera,
            frame.frame,
            frame.time,
            frame.pts,
            each.id,
            each.label,
            each.class_id,
            each.score,
            *_place_cells(each),
            each.attributes,
        )


def _event_rows(result: "Result | FrameMessage | EventMessage") -> Iterator[tuple[Any, ...]]:
    if isinstance(result, FrameMessage):
        raise TypeError("A frame's message holds no events. Pass the results of Client.events().")
    for event in [result] if isinstance(result, EventMessage) else result.events:
        yield *(getattr(event, name) for name in _EVENT_FIELDS), *_place_cells(event), event.attributes


def _place_cells(item: TrackedObject | EventMessage) -> tuple[float | None, ...]:
    """Returns the four cells of a box, the two of a position, and that of a speed."""
    return *(item.box or (None,) * 4), *(item.position or (None, None)), item.speed
