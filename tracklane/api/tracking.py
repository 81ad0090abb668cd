"""`tracklane.track`: the whole pipeline for one source, in the caller's process."""

import contextlib
import os
import time
from collections.abc import Generator, Mapping, Sequence
from datetime import datetime
from numbers import Integral
from typing import Any, Literal

from msgspec.structs import replace

from tracklane.api.result import Result, ResultFactory
from tracklane.engines import BACKENDS, DEFAULT_MODEL, LAYOUTS, NORMALISATIONS
from tracklane.engines.bundle import Bundle
from tracklane.engines.errors import UserError
from tracklane.engines.gpus import gpu_name
from tracklane.engines.importers.hints import Hints
from tracklane.engines.importers.labels import read_labels
from tracklane.engines.store import get_bundle
from tracklane.pipeline.config.attributes import check_second_stage
from tracklane.pipeline.config.file import camera_section
from tracklane.pipeline.config.intake import make_camera
from tracklane.pipeline.domain.cameras import Camera, CameraOptions, run_name
from tracklane.pipeline.domain.sources import default_name
from tracklane.pipeline.domain.tuning import named_classes
from tracklane.pipeline.in_process.pipeline import track_camera

Points = Sequence[Sequence[float]]
"""Pairs of x and y, as fractions of the picture's width and height from its top left."""


def track(
    source: str | os.PathLike[str] | int,
    model: str | os.PathLike[str] = DEFAULT_MODEL,
    *,
    classes: Sequence[str] | None = None,
    lines: Mapping[str, Points | Mapping[str, Any]] | None = None,
    zones: Mapping[str, Points | Mapping[str, Any]] | None = None,
    ignore: Mapping[str, Points] | Sequence[Points] | None = None,
    min_score: float | Mapping[str, float] | None = None,
    min_size: float | Mapping[str, float] | None = None,
    max_size: float | Mapping[str, float] | None = None,
    anchor: Literal["bottom", "centre", "center"] = "bottom",
    aspect: float | str | None = None,
    ground: Mapping[str, Points] | None = None,
    attributes: Mapping[str, str | os.PathLike[str] | Mapping[str, Any]] | None = None,
    detect_every: int | Literal["auto"] = "auto",
    max_fps: float | None = None,
    fps: float | None = None,
    loop: bool = False,
    start_time: float | datetime | None = None,
    guard: bool = True,
    name: str | None = None,
    backend: str = "auto",
    device: int | None = None,
    labels: str | os.PathLike[str] | Sequence[str] | None = None,
    layout: str | None = None,
    normalise: str | None = None,
) -> Generator[Result, None, None]:
    """Tracks the objects in a video or camera, and yields a `Result` for each frame.

    It runs in this process and needs no Redis. A recording gives the same boxes and events as
    `tracklane run`, and ends after its last frame. A live camera goes on until you leave the loop.

    Args:
        source: A video file, a folder of recordings or pictures, a camera's URL, or a device's number.
        model: A name such as "yolox-nano", a Hugging Face name, an ONNX or Darknet file, or a bundle.
        classes: The classes to report, such as ["person", "car"]. By default, all that the model knows.
        lines: The lines to count crossings at, by name: two points, or {"points": ..., "classes": ...}.
        zones: The polygons to count visits in, by name: points, or {"points": ..., "classes": ...,
            "dwell_seconds": ...}.
        ignore: The polygons in which detections are discarded.
        min_score: The lowest score that is reported: one number, or by class, as in {"person": 0.6}.
        min_size: The least height of an object, as a share of the picture's. One number, or by class.
        max_size: The greatest height of an object, in the same forms.
        anchor: Where an object stands: at the bottom of its box, or at its centre when seen from above.
        aspect: The picture's true width over its height, such as "16:9", if the video is squeezed.
        ground: Four points on flat ground, as {"points": ..., "metres": ...}. Gives positions and speeds.
        attributes: What to work out from each track's best crops, by name: a classifier, or
            {"model": ..., "classes": ...}, or {"function": "file.py:name", "classes": ...}.
        detect_every: Run the detector on every Nth frame, or choose the frames by what happens in them.
        max_fps: Use at most this many of the source's frames a second.
        fps: The frame rate of a folder of pictures, or of a snapshot URL.
        loop: Play a file endlessly at its own speed, as if it were a live camera.
        start_time: When a recording's first frame was taken, in Unix seconds or as a datetime.
        guard: Whether a specialised model is audited by its teacher.
        name: The camera's name in the results. By default it is taken from the source.
        backend: What runs the model: "auto", "tensorrt", "openvino" or "torch".
        device: The number of the GPU that runs the model.
        labels: The model's class names in order, or a file that lists them.
        layout: The output layout of an ONNX file that is not recognised, as for `--layout`.
        normalise: The pixel values that an ONNX file takes, as for `--normalise`.

    Raises:
        UserError: At once for a mistaken argument, an unreadable file or an unknown model. While iterating,
            for a live camera that cannot be reached at first, or a model that cannot run on this machine.
    """
    _check_choice("backend", backend, BACKENDS)
    _check_choice("layout", layout, LAYOUTS)
    _check_choice("normalise", normalise, NORMALISATIONS)
    if device is not None:
        if not isinstance(device, int) or device < 0:
            raise UserError(f"`device` is the number of a GPU, such as 0, and not {device!r}.")
        gpu_name(device)
    settings = {
        "source": str(source) if isinstance(source, Integral) else _as_text("source", source),
        "classes": classes,
        "lines": lines,
        "zones": zones,
        "ignore": ignore,
        "min_score": min_score,
        "min_size": min_size,
        "max_size": max_size,
        "anchor": anchor,
        "aspect": aspect,
        "ground": ground,
        "attributes": attributes,
        "detect_every": detect_every,
        "max_fps": max_fps,
        "fps": fps,
        "loop": loop,
        "start_time": start_time,
        "guard": guard,
    }
    camera = _checked_camera(name, settings)
    if labels is not None:
        labels = read_labels(os.fspath(labels)) if isinstance(labels, str | os.PathLike) else tuple(labels)
    bundle = get_bundle(_as_text("model", model), Hints(layout=layout, labels=labels, normalise=normalise))
    bundle.manifest.resolve_classes(named_classes(camera.options, camera.shapes))
    for stage in camera.options.second_stages:
        check_second_stage(stage)
    return _results(camera, bundle, backend, device)


def _check_choice(argument: str, value: str | None, choices: Sequence[str]) -> None:
    if value is not None and value not in choices:
        raise UserError(f"`{argument}` is one of {', '.join(choices)}, and not {value!r}.")


def _as_text(argument: str, value: object) -> str:
    """Returns a string or path as a string, and refuses any other type."""
    if not isinstance(value, str | os.PathLike):
        raise UserError(f"`{argument}` takes text or a path, and not {type(value).__name__}.")
    return os.fsdecode(value)


def _checked_camera(name: str | None, settings: dict[str, Any]) -> Camera:
    """Builds a camera from these settings, with the checks that a configuration file's cameras get."""
    name = default_name(settings["source"]) if name is None else _as_text("name", name)
    section = camera_section(name, settings)
    options = section.over(CameraOptions())
    camera = make_camera(name, section.source, options, section.loop, start_time=section.start_time)
    added = time.time_ns() // 1000
    return replace(camera, shapes=section.shapes, added=added, run=run_name(added))


def _results(
    camera: Camera, bundle: Bundle, backend: str, device: int | None
) -> Generator[Result, None, None]:
    factory = ResultFactory(camera.all_shapes, camera.options.anchor, list(camera.options.attributes or ()))
    with contextlib.closing(track_camera(camera, bundle, backend, device)) as frames:
        for message, events, get_frame in frames:
            yield factory.make(message, events, get_frame)
