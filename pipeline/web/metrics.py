"""The Prometheus metrics. Each is worked out when it is scraped, so a removed camera's series just go."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

import pynvml
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import HistogramMetricFamily, Metric

from tracklane.pipeline.cluster.fleet import FleetStatus
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.heartbeats import (
    CameraHolderHeartbeat,
    OutputsHeartbeat,
    TrackerHeartbeat,
    WorkerHeartbeat,
)
from tracklane.pipeline.domain.histogram import Histogram
from tracklane.pipeline.domain.status import LineTotals, State, Status, ZoneTotals
from tracklane.pipeline.transport import heartbeats, keys
from tracklane.pipeline.transport.backlogs import read_backlogs
from tracklane.pipeline.transport.connection import Servers
from tracklane.pipeline.transport.consumers import read_consumers
from tracklane.pipeline.transport.heartbeats import InferenceHeartbeat
from tracklane.pipeline.transport.results import KEEP_JOURNAL

Cameras = Sequence[tuple[Camera, Status]]
Samples = Iterable[tuple[Sequence[str], float]]
"""One metric's time series, each as a pair of its label values and its current value."""


def _family(
    kind: type[Counter] | type[Gauge], name: str, meaning: str, labels: str, samples: Samples
) -> Metric:
    """A counter or gauge with its series. `labels` holds the labels' names, separated by spaces."""
    family = kind(f"tracklane_{name}", meaning, labels=labels.split())
    for values, value in samples:
        family.add_metric(values, value)
    return family


def _histograms(name: str, meaning: str, samples: Iterable[tuple[WorkerHeartbeat, Histogram]]) -> Metric:
    """A histogram with a series for each worker."""
    family = HistogramMetricFamily(f"tracklane_{name}", meaning, labels=["stage", "worker"])
    for worker, histogram in samples:
        family.add_metric([worker.role, worker.id], histogram.buckets(), histogram.total)
    return family


class Collector:
    """The metrics of one scrape. Those of queues and consumers need `servers`, and are left out without."""

    def __init__(self, fleet: FleetStatus, servers: Servers | None) -> None:
        self._fleet = fleet
        self._servers = servers

    def collect(self) -> Iterator[Metric]:
        cameras, workers = self._fleet
        yield from _health(cameras)
        yield from _guards(cameras)
        yield from _counts(cameras)
        yield from _workers(workers)
        yield _outputs(workers)
        yield from _alerts(workers)
        yield _evidence(workers)
        yield from _gpus()
        if self._servers:
            yield from _queues(self._servers, [camera for camera, _ in cameras], workers)
            yield from _journals(self._servers, [camera for camera, _ in cameras])


def _health(cameras: Cameras) -> Iterator[Metric]:
    for kind, name, field, meaning in (
        (Counter, "frames_published", "published.frames", "Frames published in this run."),
        (Counter, "frames_detected", "detector.frames_detected", "Frames that the detector ran on."),
        (Counter, "frames_dropped", "published.frames_dropped", "Frames of a live camera that were lost."),
        (
            Counter,
            "pictures_set_aside",
            "detector.pictures_set_aside",
            "Pictures that the detector failed on.",
        ),
        (Counter, "camera_reconnects", "health.reconnects", "Times that it came back after being offline."),
        (
            Gauge,
            "camera_frozen_seconds",
            "health.frozen_seconds",
            "For how long its keyframes have been the same.",
        ),
    ):
        samples = (([camera.name], attrgetter(field)(status)) for camera, status in cameras)
        yield _family(kind, name, meaning, "camera", samples)
    states = (
        ([camera.name, state], state == status.health.state) for camera, status in cameras for state in State
    )
    yield _family(Gauge, "camera_state", "1 for the state that the camera is in.", "camera state", states)


def _guards(cameras: Cameras) -> Iterator[Metric]:
    """The metrics of each camera's guard, which audits a student model against its teacher."""
    for kind, name, field, meaning in (
        (Gauge, "student_suspended", "suspended", "1 while the teacher serves in the student's place."),
        (Gauge, "student_agreement", "agreement", "With the teacher in the recent audits, from 0 to 1."),
        (Counter, "student_audits", "audits", "Pictures that both student and teacher were given."),
    ):
        samples = (
            ([camera.name], getattr(status.guard, field)) for camera, status in cameras if status.guard
        )
        yield _family(kind, name, meaning, "camera", samples)


def _counts(cameras: Cameras) -> Iterator[Metric]:
    labelled = [
        (camera.name, label, status)
        for camera, status in cameras
        for label in sorted({*status.published.tracks, *status.published.in_view})
    ]
    started = (([name, label], status.published.tracks.get(label, 0)) for name, label, status in labelled)
    yield _family(Counter, "tracks_started", "Tracks started.", "camera label", started)
    in_view = (([name, label], status.published.in_view.get(label, 0)) for name, label, status in labelled)
    yield _family(Gauge, "objects", "Objects in the newest frame.", "camera label", in_view)

    # A zero without a label lets a sum over the labels see the first count as a rise.
    crossings = (
        ([camera.name, name, label, direction], count)
        for camera, status in cameras
        for name, totals in status.counts.lines.items()
        for label, line in (totals or {"": LineTotals()}).items()
        for direction, count in (("in", line.inward), ("out", line.outward))
    )
    yield _family(
        Counter, "line_crossings", "Crossings in this run.", "camera line label direction", crossings
    )
    zones = [
        ([camera.name, name, label], zone, status.health.state.is_blind)
        for camera, status in cameras
        for name, totals in status.counts.zones.items()
        for label, zone in (totals or {"": ZoneTotals()}).items()
    ]
    for kind, name, field, meaning in (
        (Counter, "zone_entries", "entered", "Entries in this run."),
        (Counter, "zone_dwells_exceeded", "dwell_exceeded", "Stays past the zone's dwell time."),
    ):
        samples = ((labels, getattr(zone, field)) for labels, zone, _ in zones)
        yield _family(kind, name, meaning, "camera zone label", samples)
    occupancy = ((labels, zone.inside) for labels, zone, is_blind in zones if not is_blind)
    yield _family(Gauge, "zone_occupancy", "Objects in the zone, if known.", "camera zone label", occupancy)


def _workers(workers: Sequence[WorkerHeartbeat]) -> Iterator[Metric]:
    inference = [worker for worker in workers if isinstance(worker, InferenceHeartbeat)]
    holders = [worker for worker in workers if isinstance(worker, CameraHolderHeartbeat)]
    for kind, name, field, reporting, meaning in (
        (Counter, "worker_cpu_seconds", "cpu_seconds", workers, "CPU time used."),
        (Gauge, "worker_memory_bytes", "memory_bytes", workers, "Resident memory."),
        (Gauge, "worker_lag_seconds", "lag_seconds", workers, "How long work has lately waited for it."),
        (Gauge, "worker_cameras", "cameras", holders, "Cameras held."),
        (Counter, "inference_batches", "batches", inference, "Batches run."),
        (Counter, "inference_pictures", "pictures", inference, "Pictures in those batches."),
    ):
        samples = (([worker.role, worker.id], getattr(worker, field)) for worker in reporting)
        yield _family(kind, name, meaning, "stage worker", samples)
    yield _histograms(
        "inference_batch_size", "Pictures in a batch.", ((each, each.batch_sizes) for each in inference)
    )
    yield _histograms(
        "stage_seconds", "Work on a frame or a batch.", ((each, each.work_seconds) for each in workers)
    )
    delays = ((each, each.delays) for each in workers if isinstance(each, TrackerHeartbeat))
    yield _histograms("result_delay_seconds", "From a live frame's arrival until it is published.", delays)


def _outputs(workers: Sequence[WorkerHeartbeat]) -> Metric:
    # A worker that was killed is listed for some seconds before the one that has replaced it.
    troubles = {
        name: trouble
        for worker in workers
        if isinstance(worker, OutputsHeartbeat)
        for name, trouble in worker.troubles.items()
    }
    samples = (([name], bool(trouble)) for name, trouble in troubles.items())
    return _family(Gauge, "output_failing", "1 while it cannot hand results on.", "output", samples)


def _alerts(workers: Sequence[WorkerHeartbeat]) -> Iterator[Metric]:
    destinations = [
        ([name, worker.id], counts)
        for worker in workers
        if isinstance(worker, OutputsHeartbeat)
        for name, counts in worker.alerts.items()
    ]
    for name, field, meaning in (
        ("alerts_delivered", "delivered", "Alerts that the destination has confirmed."),
        ("alerts_refused", "refused", "Alerts that were given up, because it would not take them."),
        ("alert_events_lost", "lost", "Events that Redis trimmed before the rule saw them."),
    ):
        samples = ((labels, getattr(counts, field)) for labels, counts in destinations)
        yield _family(Counter, name, meaning, "output worker", samples)


def _evidence(workers: Sequence[WorkerHeartbeat]) -> Metric:
    samples = (
        ([worker.id, outcome], count)
        for worker in workers
        if isinstance(worker, OutputsHeartbeat)
        for outcome, count in worker.evidence.items()
    )
    return _family(
        Counter, "evidence_files", "Snapshots and clips, stored or missed.", "worker outcome", samples
    )


def _journals(servers: Servers, cameras: Sequence[Camera]) -> Iterator[Metric]:
    """The metrics of what waits for the history. There are none if the history is switched off."""
    workers = heartbeats.working(servers.queues, "outputs")
    if workers and not any(worker.history for worker in workers):
        return
    journals = {camera.name: [keys.journal(camera.name)] for camera in cameras}
    backlogs = read_backlogs(servers.results, journals).items()
    entries = (([name], each.entries) for name, each in backlogs)
    yield _family(Gauge, "journal_entries", "Entries that wait for the history.", "camera", entries)
    ratios = (([name], each.entries / KEEP_JOURNAL) for name, each in backlogs)
    yield _family(Gauge, "journal_fill_ratio", "Those over all that are kept.", "camera", ratios)
    ages = (([name], each.seconds) for name, each in backlogs)
    yield _family(Gauge, "journal_age_seconds", "The age of the oldest.", "camera", ages)


def _queues(
    servers: Servers, cameras: Sequence[Camera], workers: Sequence[WorkerHeartbeat]
) -> Iterator[Metric]:
    pictures: dict[str, list[str]] = {}
    inference = [worker for worker in workers if isinstance(worker, InferenceHeartbeat)]
    for model in {each.digest: each for worker in inference for each in worker.models}.values():
        # Students may share a name, which is that of their folder.
        pictures.setdefault(model.manifest.name, []).extend(itertools.chain(*model.queues_by_shard()))
    inboxes = {camera.name: [keys.inbox(camera.name, camera.added)] for camera in cameras}
    for name, label, streams in (("picture_queue", "model", pictures), ("inbox", "camera", inboxes)):
        backlogs = read_backlogs(servers.queues, streams).items()
        yield _family(
            Gauge, f"{name}_entries", "Its length.", label, (([k], each.entries) for k, each in backlogs)
        )
        ages = (([k], each.seconds) for k, each in backlogs)
        yield _family(Gauge, f"{name}_age_seconds", "The age of its oldest entry.", label, ages)

    labels = "camera stream group"
    consumers = [
        ([each.camera, each.stream, each.group], each) for each in read_consumers(servers.results, cameras)
    ]
    unread = ((values, each.unread) for values, each in consumers)
    yield _family(Gauge, "consumer_unread_entries", "Entries that a group has yet to read.", labels, unread)
    ratios = ((values, each.unread / each.kept) for values, each in consumers)
    yield _family(Gauge, "consumer_unread_ratio", "Those over all that are kept.", labels, ratios)


def _gpus() -> Iterator[Metric]:
    busy, decoding, memory = [], [], []
    with contextlib.suppress(pynvml.NVMLError):  # There is no driver.
        pynvml.nvmlInit()
        for number in range(pynvml.nvmlDeviceGetCount()):
            with contextlib.suppress(pynvml.NVMLError):  # Not every GPU tells everything.
                gpu, labels = pynvml.nvmlDeviceGetHandleByIndex(number), [str(number)]
                memory.append((labels, pynvml.nvmlDeviceGetMemoryInfo(gpu).used))
                busy.append((labels, pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu / 100))
                decoder_percent, _period = pynvml.nvmlDeviceGetDecoderUtilization(gpu)
                decoding.append((labels, decoder_percent / 100))
    yield _family(Gauge, "gpu_busy_ratio", "The share of the time in which it computes.", "gpu", busy)
    yield _family(Gauge, "gpu_decoder_busy_ratio", "The same for its video decoder.", "gpu", decoding)
    yield _family(Gauge, "gpu_memory_bytes", "Its memory in use.", "gpu", memory)
