"""Between a configuration's cameras and the list in Redis, in both directions."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec.structs import asdict, replace

from tracklane.engines.errors import UserError
from tracklane.engines.manifest import Manifest
from tracklane.engines.store import get_bundle
from tracklane.pipeline.config.file import CameraSection
from tracklane.pipeline.config.intake import describe
from tracklane.pipeline.domain.cameras import MAX_CAMERAS, MAX_MODELS, Camera, CameraOptions
from tracklane.pipeline.domain.sources import Kind, kind_of, stored_form
from tracklane.pipeline.transport import heartbeats
from tracklane.pipeline.transport.connection import Servers
from tracklane.pipeline.transport.registry import Registry
from tracklane.pipeline.transport.results import KEEP_UNREAD, exceeds_retention

log = logging.getLogger(__name__)


def section_of(camera: Camera) -> CameraSection:
    return CameraSection(
        **asdict(camera.options),
        source=camera.source,
        loop=camera.live and (kind_of(camera.source) is Kind.PATH or bool(camera.expected_frames)),
        start_time=None if camera.live else camera.start_time,
        **asdict(camera.all_shapes),
    )


def cameras_of(
    sections: Mapping[str, CameraSection], listed: Mapping[str, Camera] | None = None, here: bool = True
) -> list[Camera]:
    """Checks each source, unless its camera is `listed` with it. `here` is as for `describe`."""

    if len(sections) > MAX_CAMERAS:
        raise UserError(f"{len(sections)} cameras are given, and {MAX_CAMERAS} are the most.")

    def camera_of(name: str) -> Camera:
        section = sections[name]
        options, camera = section.over(CameraOptions()), (listed or {}).get(name)
        if not (camera and _is_same_video(section, camera)):
            camera = describe(
                name, section.source, options, section.loop, start_time=section.start_time, here=here
            )
        return replace(camera, options=options, shapes=section.shapes.checked(), configured=True)

    with ThreadPoolExecutor(16) as pool:  # Cameras that do not answer time out together.
        return list(pool.map(camera_of, sections))


def check_models(options: Iterable[CameraOptions], common: Manifest | None, here: bool = True) -> None:
    """Refuses a model that cannot be opened, and a class that a camera's model lacks.

    Unless inference runs `here`, a path may be one that only its workers have.
    """
    classes = defaultdict[str | None, set[str]](set)
    for each in options:
        classes[each.model].update(each.classes or ())
    if len(classes) > MAX_MODELS:
        raise UserError(f"The cameras name {len(classes)} models, and {MAX_MODELS} are the most.")
    for model, wanted in classes.items():
        if model and (here or Path(model).exists() or not Path(model).is_absolute()):
            get_bundle(model).manifest.resolve_classes(sorted(wanted))
        elif common and not model:
            common.resolve_classes(sorted(wanted))


def check_running(servers: Servers, options: Iterable[CameraOptions], owner: str | None = None) -> None:
    """`check_models` for what is running: `owner`'s run, or any."""
    serving = (
        each for each in heartbeats.working(servers.queues, "inference") if owner in (None, each.owner)
    )
    worker = next(serving, None)
    check_models(
        options, worker.model.manifest if worker and worker.model else None, bool(worker and worker.owner)
    )


def run_defaults(servers: Servers, camera: Camera) -> CameraOptions:
    """Those of the run that plays it, if one does."""
    runs = (run for run in heartbeats.working(servers.queues, "run") if camera.owner in (None, run.id))
    return next((run.defaults for run in runs), CameraOptions())


def add_by_command(servers: Servers, name: str, section: CameraSection) -> None:
    (camera,) = cameras_of({name: section}, here=False)
    check_running(servers, [camera.options.over(run_defaults(servers, camera))])
    if exceeds_retention(camera):
        log.warning(
            "%s has %d frames, and Redis keeps %d. Read them through a consumer group, for which it waits.",
            *(name, camera.expected_frames, KEEP_UNREAD),
        )
    Registry(servers.results).add(replace(camera, configured=False))


def follow(registry: Registry, cameras: Sequence[Camera], owner: str | None) -> list[str]:
    """Makes `owner`'s configured cameras these. They replace those of their names that a command added.

    Returns what changed, in words.
    """
    listed, changes = registry.cameras(), []

    def gives_way(old: Camera) -> bool:
        return old.ended or old.owner is None or (old.owner == owner and old.configured)

    for camera in cameras:
        if camera.name in listed and not gives_way(listed[camera.name]):
            raise UserError(f"A `tracklane run` was given another camera named {camera.name!r}.")
    wanted = {camera.name: replace(camera, owner=owner) for camera in cameras}
    for name, old in listed.items():
        if old.configured and old.owner == owner and name not in wanted:
            registry.remove(old)
            changes.append(f"Removed {name}.")
    for name, camera in wanted.items():
        before = listed.get(name)
        if before and camera.in_place_of(before) == before:
            continue
        if before and before.live and camera.live and before.source == camera.source:
            registry.update(before, camera)
        else:
            registry.add(replace(camera, ended=False), may_replace=gives_way)
        changes.append(f"{'Changed' if before else 'Added'} {name}.")
    return changes


def _is_same_video(section: CameraSection, camera: Camera) -> bool:
    return (stored_form(section.source), section.loop) == (
        camera.source,
        section_of(camera).loop,
    ) and section.start_time in (None, camera.start_time)
