"""Works out a run's cameras, model and defaults from its arguments and its configuration file."""

import dataclasses
import functools
from collections import Counter
from typing import NamedTuple

from msgspec.structs import replace

from tracklane.engines.errors import UserError
from tracklane.engines.manifest import Manifest, plain_label
from tracklane.engines.samples import demo_video
from tracklane.pipeline.config.file import CameraSection, Config, load_config
from tracklane.pipeline.config.intake import split_argument
from tracklane.pipeline.config.model_spec import ModelSpec
from tracklane.pipeline.config.reconcile import cameras_of
from tracklane.pipeline.domain.cameras import Camera, CameraOptions
from tracklane.pipeline.domain.evidence import EvidenceSettings
from tracklane.pipeline.domain.outputs import OFF, history_location
from tracklane.pipeline.supervisor.config_watch import ConfigFile, stamp_of
from tracklane.pipeline.supervisor.settings import CameraSettings, RunSettings

_DEMO_LINE = (0.5, 0.0), (0.5, 1.0)
_DEMO_CLASSES = "person", "bicycle", "car", "motorcycle", "motorbike", "bus", "truck"


class RunInputs(NamedTuple):
    """What a run is to process."""

    cameras: list[Camera]
    model: ModelSpec
    defaults: CameraOptions
    config: ConfigFile | None


def read_inputs(settings: RunSettings) -> RunInputs:
    """Reads the configuration file and probes every source. Raises `UserError` for any mistake in them."""
    if settings.demo:
        section = CameraSection(source=str(demo_video()), loop=True, lines={"street": _DEMO_LINE})
        return RunInputs(cameras_of({"demo": section}), settings.model, settings.cameras.options, None)

    stamp = stamp_of(settings.config) if settings.config else None
    config = _load_config(settings)
    given = [split_argument(argument) for argument in settings.sources]
    sections = {
        name: _with_settings(CameraSection(source=source), settings.cameras) for name, source in given
    }
    cameras = cameras_of(sections | config.cameras)
    # Checked after the sources, since a name that is made from a mistyped source may hold its password.
    names = Counter([*(name for name, _ in given), *config.cameras])
    if repeated := [name for name, count in names.items() if count > 1]:
        raise UserError(f"Two cameras are named {repeated[0]!r}. Give each its own name with NAME=SOURCE.")
    cameras = [replace(camera, configured=camera.name in config.cameras) for camera in cameras]
    file = None
    if settings.config:
        file = ConfigFile(settings.config, functools.partial(_load_config, settings), config, stamp)
    return RunInputs(cameras, settings.model._replace(name=config.model), config.defaults, file)


def with_demo_classes(options: CameraOptions, model: Manifest) -> CameraOptions:
    """Returns the demo's options: unless they name classes, it tracks the road users that `model` knows."""
    known = tuple(label for label in model.labels if plain_label(label) in _DEMO_CLASSES)
    return options.over(CameraOptions(classes=known or None))


def _load_config(settings: RunSettings) -> Config:
    """The configuration file, if there is one, with the command's options applied."""
    file = load_config(settings.config) if settings.config else Config()
    sections = {name: _with_settings(section, settings.cameras) for name, section in file.cameras.items()}
    options = settings.cameras.options
    if (history_location(settings.history) if settings.history else file.history.url) == OFF and any(
        each.search for each in (file.defaults, *file.cameras.values())
    ):
        raise UserError("`search` keeps its appearances in the history, which is off.")
    if settings.snapshots:
        options = replace(options, evidence=EvidenceSettings(annotated=True))
    return dataclasses.replace(
        file,
        model=settings.model.name or file.model,
        defaults=options.over(file.defaults),
        cameras=sections,
    )


def _with_settings(section: CameraSection, settings: CameraSettings) -> CameraSection:
    """A camera's section, with the command's shapes, looping and start time where it has none of its own."""
    shapes = section.shapes.over(settings.shapes)
    return replace(
        section,
        loop=section.loop or settings.loop,
        start_time=settings.start_time if section.start_time is None else section.start_time,
        lines=shapes.lines,
        zones=shapes.zones,
        ignore=shapes.ignore,
    )
