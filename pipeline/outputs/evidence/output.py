"""The output that makes evidence. Each camera's is made by one worker at a time, which holds its lease."""

import contextlib
import math
import os
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.outputs import OutputSettings
from tracklane.pipeline.domain.stream_ids import StreamId
from tracklane.pipeline.outputs.evidence.context import EvidenceContext
from tracklane.pipeline.outputs.evidence.paths import EVIDENCE_FOLDER
from tracklane.pipeline.outputs.evidence.store import ANNOTATED_FILES, EVIDENCE_FILES, FileStore
from tracklane.pipeline.transport import evidence_progress, keys
from tracklane.pipeline.transport.connection import REDIS_ERRORS, Servers
from tracklane.pipeline.transport.leases import Lease
from tracklane.pipeline.transport.reader import ResultReader

if TYPE_CHECKING:
    from tracklane.pipeline.outputs.evidence.camera_evidence import CameraEvidence

_BUSY_SECONDS, _STEP_SECONDS, _UNUSED_SECONDS = 0.05, 0.2, 0.5
_CLAIM_SECONDS = 1.0
_CLAIMS_PER_STEP = 8
"""Taking few cameras at a time lets the workers of a fleet share them."""
_LAST_EVENTS_SECONDS = 3.0
"""How long after its removal a camera's last events and video may still come."""
_TIDY_SECONDS = 60.0
_EVENTS_PER_READ = 500
_MAX_THREADS = 8


class EvidenceOutput:
    """Makes the snapshots and clips of the cameras that ask for them. It is an `outputs.output.Output`."""

    name = "evidence"

    def __init__(self, servers: Servers, settings: OutputSettings, counts: dict[str, int]) -> None:
        """It keeps `counts` of the events whose files were `stored` and `missed`."""
        folder, limits = Path(settings.folder), settings.evidence
        store = FileStore(folder / EVIDENCE_FOLDER, EVIDENCE_FILES, limits.max_gb * 1e9, limits.keep_days)
        annotated = None
        if snapshots := settings.snapshots:
            annotated = FileStore(Path(snapshots.path), ANNOTATED_FILES, snapshots.megabytes * 1e6)
        threads = min(os.cpu_count() or 1, _MAX_THREADS)
        pools = {kind: ThreadPoolExecutor(threads, kind) for kind in ("snapshot", "clip")}
        self._context = EvidenceContext(servers, store, annotated, pools, counts)
        self._client = servers.results
        self._works: dict[str, CameraEvidence] = {}
        self._removed: dict[str, float] = {}
        """When each camera that is still worked on was found to be gone, on the monotonic clock."""
        self._claim_at: dict[tuple[str, int], float] = {}
        """When to try for a camera again, by its name and `added`. Never, for a recording that is done."""
        self._next_tidy = -math.inf if limits.keep_days else math.inf

    def step(self, cameras: Mapping[str, Camera]) -> float:
        if time.monotonic() >= self._next_tidy:
            self._next_tidy = time.monotonic() + _TIDY_SECONDS
            self._context.pools["clip"].submit(self._context.store.tidy)
        self._claim(cameras)
        self._work(cameras, is_last=False)
        if self._context.trouble:
            raise UserError(self._context.trouble)
        if any(work.is_running for work in self._works.values()):
            return _BUSY_SECONDS
        return _STEP_SECONDS if self._works else _UNUSED_SECONDS

    def finish(self, cameras: Mapping[str, Camera]) -> None:
        """Finishes the cameras that are gone. Those that go on are left to the next worker."""
        while self._works:
            self._work(cameras, is_last=True)
            time.sleep(_BUSY_SECONDS if self._works else 0)
        if self._context.trouble:
            raise UserError(self._context.trouble)

    def _claim(self, cameras: Mapping[str, Camera]) -> None:
        """Takes on cameras that want evidence, and that no worker holds."""
        now, claims = time.monotonic(), 0
        wanting = {
            (name, camera.added): camera
            for name, camera in cameras.items()
            if camera.options.evidence and camera.options.evidence.needs_video
        }
        self._claim_at = {key: when for key, when in self._claim_at.items() if key in wanting}
        for key, camera in wanting.items():
            if camera.name in self._works or now < self._claim_at.get(key, 0) or claims >= _CLAIMS_PER_STEP:
                continue
            if camera.ended and evidence_progress.is_complete(self._client, [camera]):
                self._claim_at[key] = math.inf
                continue
            # It loads the video libraries, which a worker without evidence does not need.
            from tracklane.pipeline.outputs.evidence.camera_evidence import CameraEvidence  # noqa: PLC0415

            if lease := Lease.acquire(self._client, keys.evidence_lease(camera.name)):
                self._works[camera.name] = CameraEvidence(self._context, camera, lease)
                claims += 1
            else:
                self._claim_at[key] = now + _CLAIM_SECONDS

    def _work(self, cameras: Mapping[str, Camera], is_last: bool) -> None:
        """Reads each camera's new events and steps its work, which ends once it is done or outdated."""
        reading = {work.stream: bytes(work.cursor) for work in self._works.values() if work.has_room}
        batch = ResultReader(self._client).read_new(reading, _EVENTS_PER_READ) if reading else {}
        for name, work in list(self._works.items()):
            entries, listed = batch.get(work.stream, []), cameras.get(name)
            if listed and listed.added > work.camera.added:  # Its successor's events are not its own.
                entries = [each for each in entries if StreamId.parse(each.id).seconds < listed.added / 1e6]
            work.receive(entries)
            is_read = work.stream in reading and not entries
            if listed and listed.added == work.camera.added:
                is_final = listed.ended and is_read
                # Its next work resumes from the stored position, under the new settings.
                is_leaving = replace(listed, ended=work.camera.ended) != work.camera
                is_leaving |= is_last and not listed.ended
            else:
                since = self._removed.setdefault(name, time.monotonic())
                is_final = is_read and (is_last or time.monotonic() - since > _LAST_EVENTS_SECONDS)
                is_leaving = False
            is_held = work.step(is_final, may_start=not is_leaving)
            if not is_held or (is_leaving and not work.is_running) or (is_final and work.is_idle):
                del self._works[name]
                self._removed.pop(name, None)
                with contextlib.suppress(*REDIS_ERRORS):  # The lease then expires.
                    work.close()
