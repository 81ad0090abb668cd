"""Turns a configuration's cameras into the list in Redis, and that list back into a configuration."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec.structs import asdict, replace

from tracklane.engines.errors import UserError
from tracklane.engines.manifest import Manifest
from tracklane.engines.store import get_bundle
from tracklane.pipeline.config.attributes import check_second_stage
from tracklane.pipeline.config.file import CameraSection, Config
from tracklane.pipeline.domain.attributes import SecondStage
from tracklane.pipeline.domain.cameras import MAX_MODELS, Camera, CameraOptions
from tracklane.pipeline.domain.shapes import Shapes
from tracklane.pipeline.domain.sources import Kind, kind_of, with_absolute_paths
from tracklane.pipeline.domain.tuning import check_blur, check_settings, named_classes, without_tuning
from tracklane.pipeline.transport import heartbeats
from tracklane.pipeline.transport.connection import Servers
from tracklane.pipeline.transport.registry import Registry
from tracklane.pipeline.transport.results import KEEP_UNREAD, exceeds_retention

log = logging.getLogger(__name__)

_PROBE_THREADS = 16
"""Sources are probed in parallel, so that cameras that do not answer time out together."""


def section_of(camera: Camera) -> CameraSection:
    """The section of a configuration file that would give this camera."""
    return CameraSection(
        **asdict(camera.options),
        source=camera.source,
        main_source=camera.main_source,
        loop=camera.live and (kind_of(camera.source) is Kind.PATH or bool(camera.expected_frames)),
        start_time=None if camera.live else camera.start_time,
        **asdict(camera.all_shapes),
    )


def cameras_of(
    sections: Mapping[str, CameraSection], listed: Mapping[str, Camera] | None = None, here: bool = True
) -> list[Camera]:
    """Turns sections into cameras, and probes each source unless its camera is already `listed` with it.

    `here` says whether the decoder runs on this machine, as for `make_camera`.
    """
    # It loads the video libraries, which the other users of this module do not need.
    from tracklane.pipeline.config.intake import check_main_source, make_camera  # noqa: PLC0415

    def camera_of(name: str) -> Camera:
        section = sections[name]
        options = section.over(CameraOptions())
        camera = listed.get(name) if listed else None
        if not (camera and _is_same_video(section, camera)):
            camera = make_camera(
                name, section.source, options, section.loop, start_time=section.start_time, here=here
            )
        camera = replace(camera, main_source=section.main_source)
        check_main_source(camera, here)
        return replace(camera, options=options, shapes=section.shapes.checked())

    with ThreadPoolExecutor(_PROBE_THREADS) as pool:
        return list(pool.map(camera_of, sections))


def check_models(
    cameras: Iterable[Camera | CameraOptions],
    default: Manifest | None,
    here: bool = True,
    second_stages: bool = True,
) -> None:
    """Refuses a model that cannot be opened, a class that a camera's model lacks, and clashing settings.

    Each of `cameras` has its defaults applied, or is only a set of options. `default` is the default model's
    manifest, if it is known. `here` says that inference runs on this machine. Otherwise an absolute path that
    is missing here goes unchecked, since the workers may have it. `second_stages` says whether the models
    of `attributes` and `search` are checked too.
    """
    classes = defaultdict[str | None, set[str]](set)
    blurring: dict[str | None, CameraOptions] = {}
    stages: set[SecondStage] = set()
    for each in cameras:
        options, shapes = (each.options, each.shapes) if isinstance(each, Camera) else (each, Shapes())
        try:
            check_settings(options, shapes)
            if isinstance(each, Camera) and each.main_source and options.blur:
                raise UserError(
                    "`blur` cannot be used with `main_source`, whose frames the detector does not see. "
                    "Track on the large stream, or leave one of the two out."
                )
        except UserError as error:
            raise UserError(
                f"In camera {each.name!r}: {error}" if isinstance(each, Camera) else error
            ) from None
        classes[options.model].update(named_classes(options, shapes))
        stages.update(options.second_stages if second_stages else ())
        if options.blur:
            blurring[options.model] = options
    if (models := len(classes) + len(stages)) > MAX_MODELS:
        raise UserError(f"The cameras name {models} models, and {MAX_MODELS} are the most.")
    for stage in sorted(stages):
        check_second_stage(stage, here)
    for model, wanted in classes.items():
        manifest = None if model else default
        if model and (here or Path(model).exists() or not Path(model).is_absolute()):
            manifest = get_bundle(model).manifest
        if manifest:
            check_blur(manifest, blurring.get(model, CameraOptions()))
            manifest.resolve_classes(sorted(wanted))


def check_running(
    servers: Servers, cameras: Iterable[Camera | CameraOptions], owner: str | None = None
) -> None:
    """Checks cameras' models and classes, as `check_models` does, against the running pipeline.

    The default model is the one that is served in the run `owner`, or in any run if that is None.
    """
    workers = heartbeats.working(servers.queues, "inference")
    if worker := next((each for each in workers if owner in (None, each.owner)), None):
        check_models(cameras, worker.default_model.manifest, here=worker.owner is not None)
    else:
        check_models(cameras, None, here=False)


def run_defaults(servers: Servers, camera: Camera | None) -> CameraOptions:
    """The default options of the run that serves a camera, or would serve a new one. Empty without a run."""
    owner = camera and camera.owner
    runs = (run for run in heartbeats.working(servers.queues, "run") if owner in (None, run.id))
    return next((run.defaults for run in runs), CameraOptions())


def served_model(servers: Servers, camera: Camera | None) -> Manifest | None:
    """Returns a camera's model, or for None the default model, if an inference worker serves it."""
    name = camera and camera.options.over(run_defaults(servers, camera)).model
    for worker in heartbeats.working(servers.queues, "inference"):
        model = worker.named_models.get(name) if name else worker.default_model
        if model and not (camera and camera.owner not in (None, worker.owner)):
            return model.manifest
    return None


def check_drawn(servers: Servers, camera: Camera, shapes: Shapes) -> None:
    """Refuses lines and zones that are to be drawn on a running camera, if it never reports their classes."""
    if shapes.classes:
        drawn_on = replace(camera, shapes=shapes).with_defaults(run_defaults(servers, camera))
        check_running(servers, [drawn_on], camera.owner)


def add_by_command(servers: Servers, name: str, section: CameraSection) -> None:
    """Checks and adds a camera that belongs to no run and no file."""
    Registry(servers.results).add(checked_camera(servers, name, section))


def checked_camera(
    servers: Servers, name: str, section: CameraSection, listed: Mapping[str, Camera] | None = None
) -> Camera:
    """Returns a shared camera that the running pipeline can serve. `listed` is as for `cameras_of`."""
    (camera,) = cameras_of({name: section}, listed, here=False)
    check_running(servers, [camera.with_defaults(run_defaults(servers, camera))])
    if exceeds_retention(camera):
        log.warning(
            "%s has %d frames, and Redis keeps %d. Read them through a consumer group, for which it waits.",
            name,
            camera.expected_frames,
            KEEP_UNREAD,
        )
    return camera


def apply_config(servers: Servers, config: Config) -> list[str]:
    """Makes the shared cameras match a configuration, and returns a sentence for each change."""
    registry = Registry(servers.results)
    cameras = cameras_of(config.cameras, registry.cameras(), here=False)
    cameras = [camera.with_defaults(config.defaults) for camera in cameras]
    check_running(servers, cameras)
    return reconcile_cameras(registry, cameras, None)


def running_config(servers: Servers) -> Config:
    """The cameras and settings that are running, as a configuration."""
    runs = {run.id: run for run in heartbeats.working(servers.queues, "run")}
    sections = {}
    for name, camera in Registry(servers.results).cameras().items():
        if camera.ended or (camera.owner and camera.owner not in runs):
            continue
        # The file has one set of defaults, so with several runs each camera gets its own run's.
        if camera.owner and len(runs) > 1:
            sections[name] = section_of(camera.with_defaults(runs[camera.owner].defaults))
        else:
            sections[name] = section_of(camera)
    defaults = next(iter(runs.values())).defaults if len(runs) == 1 else CameraOptions()
    models: list[str | None] = [run.default_model.name for run in runs.values() if run.default_model]
    models += [worker.default_model_name for worker in heartbeats.working(servers.queues, "inference")]
    return Config(models[0] if models else None, defaults, sections)


def reconcile_cameras(registry: Registry, cameras: Sequence[Camera], owner: str | None) -> list[str]:
    """Adds, changes and removes cameras, so that those from a configuration file match `cameras`.

    `owner` is the ID of the run whose file it is, or None for shared cameras. `cameras` replace any of the
    same names that a command added. Returns a sentence for each change.
    """
    listed = registry.cameras()
    changes = []

    def may_replace(old: Camera) -> bool:
        return old.ended or old.owner is None or (old.owner == owner and old.configured)

    for camera in cameras:
        if camera.name in listed and not may_replace(listed[camera.name]):
            raise UserError(f"A `tracklane run` was given another camera named {camera.name!r}.")
    wanted = {camera.name: replace(camera, owner=owner, configured=True) for camera in cameras}
    for name, old in listed.items():
        if old.configured and old.owner == owner and name not in wanted:
            registry.remove(old)
            changes.append(f"Removed {name}.")
    for name, camera in wanted.items():
        before = listed.get(name)
        if redefine(registry, before, camera, may_replace):
            changes.append(f"{'Changed' if before else 'Added'} {name}.")
    return changes


def redefine(
    registry: Registry, before: Camera | None, camera: Camera, may_replace: Callable[[Camera], bool]
) -> bool:
    """Lists `camera` in place of `before`, without a restart if possible. Returns whether they differ."""
    if before and camera.as_update_of(before) == before:
        return False
    if before and _can_carry_on(before, camera):
        registry.update(before, camera)
    else:
        registry.add(replace(camera, ended=False), may_replace=may_replace)
    return True


def _can_carry_on(before: Camera, camera: Camera) -> bool:
    """Returns whether a camera keeps its frame numbers, tracks and totals under its new definition."""
    if before.source != camera.source or before.live != camera.live:
        return False
    if camera.live:
        return True
    same_frames = without_tuning(before.options) == without_tuning(camera.options)
    same_run = before.owner == camera.owner and before.start_time == camera.start_time
    return same_frames and same_run and not before.ended


def _is_same_video(section: CameraSection, camera: Camera) -> bool:
    return (
        with_absolute_paths(section.source) == camera.source
        and section.loop == section_of(camera).loop
        and section.start_time in (None, camera.start_time)
    )
