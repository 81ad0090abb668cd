"""The Prometheus metrics."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import Metric

from pipeline.cameras import State
from pipeline.snapshot import Snapshot


class Collector:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def collect(self) -> Iterator[Metric]:
        yield from self._camera_metrics()
        yield from self._consumer_metrics()
        yield from self._worker_metrics()

    def _camera_metrics(self) -> Iterator[Metric]:
        name = ["camera"]
        published = Counter("tracklane_frames_published", "Frames published in this run.", labels=name)
        detected = Counter("tracklane_frames_detected", "Frames that the detector ran on.", labels=name)
        dropped = Counter("tracklane_frames_dropped", "Frames of a live camera that were lost.", labels=name)
        set_aside = Counter(
            "tracklane_pictures_set_aside", "Pictures that the detector failed on.", labels=name
        )
        started = Counter("tracklane_tracks_started", "Tracks started.", labels=[*name, "label"])
        objects = Gauge("tracklane_objects", "Objects in the newest frame.", labels=[*name, "label"])
        states = Gauge("tracklane_camera_state", "1 for the state the camera is in.", labels=[*name, "state"])
        for camera, status in self._snapshot.cameras:
            published.add_metric([camera.name], status.frames)
            detected.add_metric([camera.name], status.frames_detected)
            dropped.add_metric([camera.name], status.frames_dropped)
            set_aside.add_metric([camera.name], status.pictures_set_aside)
            for label in sorted({*status.tracks, *status.in_view}):
                started.add_metric([camera.name, label], status.tracks.get(label, 0))
                objects.add_metric([camera.name, label], status.in_view.get(label, 0))
            for state in State:
                states.add_metric([camera.name, state], state == status.state)
        yield from (published, detected, dropped, set_aside, started, objects, states)

    def _consumer_metrics(self) -> Iterator[Metric]:
        name = ["camera", "stream", "group"]
        unread = Gauge(
            "tracklane_consumer_unread_entries", "Entries that a group has yet to read.", labels=name
        )
        ratio = Gauge("tracklane_consumer_unread_ratio", "Those over all that are kept.", labels=name)
        for consumer in self._snapshot.consumers:
            labels = [consumer.camera, consumer.stream, consumer.group]
            unread.add_metric(labels, consumer.unread)
            ratio.add_metric(labels, consumer.unread / consumer.kept)
        yield from (unread, ratio)

    def _worker_metrics(self) -> Iterator[Metric]:
        name = ["stage", "worker"]
        cpu = Counter("tracklane_worker_cpu_seconds", "CPU time used.", labels=name)
        memory = Gauge("tracklane_worker_memory_bytes", "Resident memory.", labels=name)
        lag = Gauge("tracklane_worker_lag_seconds", "How long work has lately waited for it.", labels=name)
        cameras = Gauge("tracklane_worker_cameras", "Cameras held.", labels=name)
        batches = Counter("tracklane_inference_batches", "Batches run.", labels=name)
        pictures = Counter("tracklane_inference_pictures", "Pictures in those batches.", labels=name)
        for worker in self._snapshot.workers:
            labels = [worker.role, worker.id]
            cpu.add_metric(labels, worker.cpu_seconds)
            memory.add_metric(labels, worker.memory_bytes)
            lag.add_metric(labels, worker.lag_seconds)
            if worker.model:
                batches.add_metric(labels, worker.batches)
                pictures.add_metric(labels, worker.pictures)
            else:
                cameras.add_metric(labels, worker.cameras)
        yield from (cpu, memory, lag, cameras, batches, pictures)
