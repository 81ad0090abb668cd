"""`/metrics` and `/healthz`."""

import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import Metric

from engines.errors import UserError
from pipeline.cameras import Camera, State, Status
from pipeline.transport.connection import REDIS_ERRORS
from pipeline.transport.workers import Report


@dataclass(frozen=True)
class Snapshot:
    cameras: Sequence[tuple[Camera, Status]] = ()
    workers: Sequence[Report] = ()

    def collect(self) -> Iterator[Metric]:
        yield from self._camera_metrics()
        yield from self._worker_metrics()

    def _camera_metrics(self) -> Iterator[Metric]:
        name = ["camera"]
        published = Counter("tracklane_frames_published", "Frames published in this run.", labels=name)
        detected = Counter("tracklane_frames_detected", "Frames that the detector ran on.", labels=name)
        dropped = Counter("tracklane_frames_dropped", "Frames of a live camera that were lost.", labels=name)
        started = Counter("tracklane_tracks_started", "Tracks started.", labels=[*name, "label"])
        objects = Gauge("tracklane_objects", "Objects in the newest frame.", labels=[*name, "label"])
        states = Gauge("tracklane_camera_state", "1 for the state the camera is in.", labels=[*name, "state"])
        for camera, status in self.cameras:
            published.add_metric([camera.name], status.frames)
            detected.add_metric([camera.name], status.frames_detected)
            dropped.add_metric([camera.name], status.frames_dropped)
            for label in sorted({*status.tracks, *status.in_view}):
                started.add_metric([camera.name, label], status.tracks.get(label, 0))
                objects.add_metric([camera.name, label], status.in_view.get(label, 0))
            for state in State:
                states.add_metric([camera.name, state], state == status.state)
        yield from (published, detected, dropped, started, objects, states)

    def _worker_metrics(self) -> Iterator[Metric]:
        name = ["stage", "worker"]
        cpu = Counter("tracklane_worker_cpu_seconds", "CPU time used.", labels=name)
        memory = Gauge("tracklane_worker_memory_bytes", "Resident memory.", labels=name)
        cameras = Gauge("tracklane_worker_cameras", "Cameras held.", labels=name)
        batches = Counter("tracklane_inference_batches", "Batches run.", labels=name)
        pictures = Counter("tracklane_inference_pictures", "Pictures in those batches.", labels=name)
        for worker in self.workers:
            labels = [worker.role, worker.id]
            cpu.add_metric(labels, worker.cpu_seconds)
            memory.add_metric(labels, worker.memory_bytes)
            if worker.model:
                batches.add_metric(labels, worker.batches)
                pictures.add_metric(labels, worker.pictures)
            else:
                cameras.add_metric(labels, worker.cameras)
        yield from (cpu, memory, cameras, batches, pictures)


class Monitor(ThreadingHTTPServer):
    """Takes its port at once, so that a clash shows before anything is started."""

    def __init__(self, host: str, port: int) -> None:
        self.snapshot: Callable[[], Snapshot] = Snapshot
        self.trouble: Callable[[], str | None] = lambda: "starting"
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            raise UserError(f"Cannot listen on {host} port {port}: {error.strerror}. Try --port 0.") from None
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that hangs up is no news."""


class _Handler(BaseHTTPRequestHandler):
    server: Monitor
    timeout = 10

    def do_GET(self) -> None:
        try:
            match self.path.partition("?")[0]:
                case "/metrics":
                    self._reply(200, generate_latest(self.server.snapshot()), CONTENT_TYPE_LATEST)
                case "/healthz":
                    trouble = self.server.trouble()
                    self._reply(503 if trouble else 200, f"{trouble or 'ok'}\n".encode())
                case _:
                    self._reply(404, b"Try /metrics or /healthz.\n")
        except REDIS_ERRORS:
            self._reply(503, b"Redis is not answering\n")

    def _reply(self, code: int, body: bytes, content_type: str = "text/plain; charset=utf-8") -> None:
        self.send_response(code)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Scrapes are not logged."""
