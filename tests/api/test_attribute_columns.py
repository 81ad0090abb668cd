"""Attributes in tables, and in the detections of `supervision`."""

import numpy as np
import supervision

import tracklane
from tests.support.alerts import event_of
from tracklane.api import tables
from tracklane.api.result import ResultFactory
from tracklane.pipeline.domain.messages import Attribute, FrameMessage, TrackedObject
from tracklane.pipeline.domain.shapes import Shapes

PLATE = {"plate": Attribute("007", 0.5)}


def frame_of(*attributes):
    cars = [TrackedObject(1, "car", 0.9, [0, 0, 9, 9], class_id=0, attributes=each) for each in attributes]
    return FrameMessage(1, "door", "r", 0, 0.0, 0.0, 64, 48, "m", 0, cars)


def test_a_table_has_columns_for_attributes_that_only_some_rows_have(monkeypatch):
    monkeypatch.setattr(tables, "_ROWS_AT_ONCE", 2)
    table = tracklane.to_dataframe([frame_of(None, None, None, PLATE, {"label": Attribute("x", 1.0)})])
    assert table["plate_value"].fillna("?").tolist() == ["?", "?", "?", "007", "?"]
    assert (table["plate_value"].dtype, table["plate_score"].dtype) == ("string", "Float64")
    assert set(table["label"]) == {"car"} and table["label_score"].sum() == 1
    events = tracklane.to_dataframe([event_of(attributes=PLATE)], events=True)
    assert events.loc[0, ["plate_value", "plate_score"]].tolist() == ["007", 0.5]


def test_supervision_can_merge_frames_from_before_and_after_an_attribute_is_known():
    factory = ResultFactory(Shapes(), attribute_names=["plate"])
    results = [factory.make(each, [], None) for each in (frame_of(None), frame_of(), frame_of(PLATE))]
    merged = supervision.Detections.merge([each.to_supervision() for each in results])
    assert merged["plate_value"].tolist() == ["", "007"]
    assert np.array_equal(merged["plate_score"], [np.nan, 0.5], equal_nan=True)
