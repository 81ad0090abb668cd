"""Between a configuration's cameras and the list in Redis, in both directions."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import asdict, replace

from engines.errors import UserError
from pipeline.cameras import MAX_CAMERAS, Camera, CameraOptions
from pipeline.config import CameraSection
from pipeline.intake import describe, stored_form
from pipeline.sources import Kind, kind_of
from pipeline.transport import workers
from pipeline.transport.connection import Servers
from pipeline.transport.registry import Registry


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


def check_classes(servers: Servers, options: Sequence[CameraOptions], owner: str | None = None) -> None:
    """Against the model that is running, if one is: that of `owner`'s run, or any."""
    for worker in workers.working(servers.queues, "inference"):
        if worker.model and owner in (None, worker.owner):
            worker.model.manifest.resolve_classes({name for each in options for name in each.classes or ()})
            return


def add_by_command(servers: Servers, name: str, section: CameraSection) -> None:
    (camera,) = cameras_of({name: section}, here=False)
    check_classes(servers, [camera.options])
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
        if before and replace(camera, added=before.added, run=before.run, drawn=before.drawn) == before:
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
