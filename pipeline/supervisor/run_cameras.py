"""Registers the cameras that a run was given, lists all that it serves, and removes its own at the end."""

import logging
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from tracklane.pipeline.cluster.ownership import Scope
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.redaction import redact
from tracklane.pipeline.outputs.file_group import FileGroup, remove_dead_groups
from tracklane.pipeline.transport.connection import RedisClient, now_microseconds
from tracklane.pipeline.transport.registry import Registry

log = logging.getLogger(__name__)


class RunCameras:
    """One run's part of the camera list."""

    def __init__(
        self, client: RedisClient, given: Sequence[Camera], owner: str, standalone: bool, has_files: bool
    ) -> None:
        """`owner` is the run's ID. A `standalone` run leaves alone the cameras that were there before it."""
        self.began = now_microseconds(client)
        self.scope = Scope(owner, shared_since=self.began if standalone else 0)
        self._client, self._given, self._standalone = client, given, standalone
        self._registry = Registry(client, restores=True)
        self._group = FileGroup(client, owner, self.began) if has_files else None
        self._joined: set[str] = set()
        self._times_emptied = 0

    def rivals(self) -> set[str | None]:
        """Returns the IDs of the runs that have a camera with the name of one of ours."""
        listed = self._registry.cameras()
        return {old.owner for new in self._given if (old := listed.get(new.name)) and not old.ended}

    def register(self, living: Collection[str]) -> None:
        """Adds the given cameras, after clearing away what the runs left whose IDs are not in `living`."""
        listed = self._registry.cameras()
        for camera in listed.values():
            if camera.owner and camera.owner not in living and not camera.ended:  # Ended ones stay listed.
                self._registry.remove(camera)
        remove_dead_groups(self._client, {*listed, *(camera.name for camera in self._given)}, living)
        for camera in self._given:
            self._add(camera)

    def served(self) -> list[Camera]:
        """Returns the cameras in the run's scope, but for the recordings that ended before it began."""
        listed = self._registry.cameras()
        if self._registry.times_emptied != self._times_emptied:
            # Recordings that had ended are not put back, but their results may not have been read yet.
            for camera in self._given:
                if not camera.live and camera.name not in listed:
                    self._add(camera)
            self._times_emptied = self._registry.times_emptied
            listed = self._registry.cameras()
        cameras = [
            camera
            for camera in listed.values()
            if self.scope.includes(camera) and not (camera.ended and camera.added < self.began)
        ]
        for camera in cameras:
            self._keep_for_files(camera.name)
        return cameras

    def remove_own(self) -> None:
        """Removes the run's own cameras, but for the recordings that have ended."""
        for camera in self._registry.cameras().values():
            if camera.owner == self.scope.owner and not camera.ended:
                self._registry.remove(camera)

    def release_results(self) -> None:
        """Lets Redis trim the results that it was keeping for the run's files."""
        if self._group:
            self._group.leave(self._joined)

    def _keep_for_files(self, name: str) -> None:
        """Has Redis keep a camera's results for the files, which the outputs worker may be late to begin."""
        if self._group and name not in self._joined:
            self._group.join(name)
            self._joined.add(name)

    def _add(self, camera: Camera) -> None:
        """Registers a camera as this run's own.

        It replaces a shared camera of the same name, if this run would otherwise have to serve that one.
        """

        def may_replace(old: Camera) -> bool:
            if old.owner or (self._standalone and not camera.configured):
                return False
            if old.source != camera.source:
                log.warning(
                    "%s is now %s, and no longer %s, which a command or the web view had added.",
                    old.name,
                    redact(camera.source),
                    redact(old.source),
                )
            return True

        self._registry.add(replace(camera, owner=self.scope.owner), may_replace=may_replace)
