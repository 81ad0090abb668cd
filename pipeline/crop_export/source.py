"""Turns a source and the options of a command into a camera that can be tracked in this process."""

import time

from msgspec.structs import replace

from tracklane.engines.bundle import Bundle
from tracklane.pipeline.config.intake import make_camera, split_argument
from tracklane.pipeline.domain.cameras import Camera, run_name
from tracklane.pipeline.domain.tuning import check_settings, named_classes
from tracklane.pipeline.supervisor.settings import CameraSettings


def open_source(argument: str, settings: CameraSettings, detector: Bundle) -> Camera:
    """Checks `[NAME=]SOURCE` and its settings, also against the detector, and returns its camera."""
    shapes = settings.shapes.checked()
    check_settings(settings.options, shapes)
    detector.manifest.resolve_classes(named_classes(settings.options, shapes))
    added = time.time_ns() // 1000
    camera = make_camera(*split_argument(argument), settings.options)
    return replace(camera, shapes=shapes, added=added, run=run_name(added))
