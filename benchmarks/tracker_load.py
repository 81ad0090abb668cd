"""The CPU time that many live cameras cost in one tracker process and in Redis.

A video is decoded and detected once. Its messages and pictures are then replayed for many live cameras,
as decoders and inference workers would send and take them. To measure another release, run this file
in that release's folder, with PYTHONPATH set to the folder.
"""

import argparse
import contextlib
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from av.video.reformatter import VideoReformatter
from msgspec.structs import replace

from benchmarks.peers import DATA
from tests.support.servers import redis_server, running, wait_for
from tracklane.engines.backends import open_runner
from tracklane.engines.detector import Detector
from tracklane.engines.store import get_bundle
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.shapes import Shapes, Zone
from tracklane.pipeline.domain.stage_messages import (
    FrameMeta,
    Frames,
    InferenceRequest,
    InferenceResult,
    PackedMotion,
    RequestId,
)
from tracklane.pipeline.domain.status import Position
from tracklane.pipeline.domain.stream_ids import StreamId
from tracklane.pipeline.transport import keys, request_queues
from tracklane.pipeline.transport.connection import connect
from tracklane.pipeline.transport.inbox import Inbox, ResultSender
from tracklane.pipeline.transport.leases import Lease
from tracklane.pipeline.transport.registry import Registry
from tracklane.pipeline.transport.statuses import read_statuses
from tracklane.pipeline.video.motion import MotionMeter
from tracklane.pipeline.video.recording import Recording
from tracklane.pipeline.video.schedule import DetectionSchedule

RATE = 30
BUSY_BATCH, STILL_BATCH = 3, 4
SHAPES = Shapes({"gate": ((0.5, 0), (0.5, 1))}, {"square": Zone([(0, 0.3), (1, 0.3), (1, 1), (0, 1)], 60)})


def record(video, bundle):
    """For each frame its metadata, and for those that are detected their pixels and inference result."""
    manifest, meter, schedule, scaler = (
        bundle.manifest,
        MotionMeter(),
        DetectionSchedule("auto"),
        VideoReformatter(),
    )
    detector = Detector(manifest, open_runner(bundle), blend=True)
    for frame in Recording(video):
        motion, detection = meter.measure(frame), None
        if schedule.is_due(frame, motion):
            schedule.detected(frame)
            size, content = manifest.input.place(frame.size)
            pixels = frame.scaled(scaler, content, "rgb24").copy()
            found = detector.detect([pixels], size)[0]
            detection = (
                size,
                pixels,
                InferenceResult.of(RequestId(0, 0), manifest.name, manifest.thresholds, found),
            )
        yield FrameMeta(0, 0, 0, frame.size, PackedMotion.pack(motion)), detection


def stilled(script):
    """The script of a scene that has stopped at the last detection, and is detected every 10 s."""
    meta, detection = next(each for each in reversed(script) if each[1])
    still = replace(meta, packed_motion=PackedMotion(1, bytes(4)))
    return [(still, detection)] + [(still, None)] * (10 * RATE - 1)


class Sender:
    def __init__(self, client, bundle, cameras, script, batch):
        """Each camera sends `batch` frames at a time."""
        self._client, self._script, self._batch = client, script, batch
        self._model = request_queues.ServedModel(bundle.digest, bundle.manifest)
        self._queues, self._results = (
            request_queues.RequestQueues(client, self._model, "load"),
            ResultSender(client),
        )
        self._queues.create_groups()
        self._cameras = [
            (each, Inbox(client, each), Lease.acquire(client, keys.decoder_lease(each.name, each.added)), [])
            for each in cameras
        ]

    def send(self, number, flush=False):
        for offset, (camera, inbox, lease, unsent) in enumerate(self._cameras):
            meta, detection = self._script[(number + offset if number else 0) % len(self._script)]
            request_id = RequestId(lease.token, number) if detection else None
            meta = replace(meta, number=number, pts=number / RATE, time=time.time(), request_id=request_id)
            unsent.append(meta)
            if flush or detection or (number + offset) % self._batch == 0:
                inbox.send(lease, Frames("load", unsent), Position(number, meta.pts, meta.time))
                unsent.clear()
            if detection:
                size, pixels, result = detection
                request = InferenceRequest(
                    camera.name, camera.added, request_id, pixels.shape[:2], (), meta.time
                )
                entry = request_queues.post(
                    self._client, self._model.queue_for(camera.name, size), request, pixels
                )
                (batch,) = self._queues.take([entry.queue], 1, 0)
                self._results.send(request, replace(result, request_id=request_id))
                self._queues.finish(batch)


def cpu_seconds(process):
    """More exact than psutil's figure, which counts in clock ticks."""
    threads = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    return sum(int(each.read_text().split()[0]) for each in threads) / 1e9


def measure(sender, parts, published, cameras, steps):
    sender.send(0, flush=True)
    wait_for(lambda: published() == cameras)
    began, before = time.monotonic(), list(map(cpu_seconds, parts.values()))
    memory = parts["tracker"].memory_info().rss
    for number in range(1, steps + 1):
        time.sleep(max(0, began + number / RATE - time.monotonic()))
        sender.send(number, flush=number == steps)
    wait_for(lambda: published() == cameras * (steps + 1), 30)
    frames, seconds = cameras * steps, time.monotonic() - began
    costs = [
        (cpu_seconds(process) - start) / frames for process, start in zip(parts.values(), before, strict=True)
    ]
    print(f"{cameras} cameras, {frames / seconds:.0f} of {cameras * RATE} frames/s")
    for name, cost in zip([*parts, "Together"], [*costs, sum(costs)], strict=True):
        print(f"{name}: {1000 * cost:.3f} ms of CPU time a frame, {cost * cameras * RATE:.3f} cores")
    print(
        f"Tracker's memory: from {memory / 2**20:.0f} to {parts['tracker'].memory_info().rss / 2**20:.0f} MB"
    )


def delays(client, cameras):
    """The seconds from the arrival of each camera's newest frames until they were published."""
    return [
        StreamId.parse(entry).seconds - json.loads(fields[b"data"])["time"]
        for camera in cameras
        for entry, fields in client.xrevrange(keys.tracks(camera.name), count=5 * RATE)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--video", default=str(DATA / "video/MOT16-09.mp4"))
    parser.add_argument("--model", default=str(DATA / "models/yolox_nano.onnx"))
    parser.add_argument("--cameras", type=int, default=150)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--still", action="store_true", help="objects stand still, at a line and in a zone")
    parser.add_argument("--batch", type=int, help="frames in each send, which is 1 for releases up to 0.8.0")
    arguments = parser.parse_args()
    bundle = get_bundle(arguments.model)
    script, batch, shapes = list(record(arguments.video, bundle)), BUSY_BATCH, Shapes()
    if arguments.still:
        script, batch, shapes = stilled(script), STILL_BATCH, SHAPES
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        urls = [stack.enter_context(redis_server(folder, "--appendonly", kept)) for kept in ("yes", "no")]
        results, queues = map(connect, urls)
        registry = Registry(results)
        cameras = [
            registry.add(Camera(name=f"c{number}", source="", live=True, shapes=shapes))
            for number in range(arguments.cameras)
        ]
        command = [sys.executable, "-P", "-m", "tracklane", "stage", "tracker"]
        tracker = stack.enter_context(running(*command, "--redis", urls[0], "--queue-redis", urls[1]))
        wait_for(lambda: results.exists(*(keys.tracker_lease(each.name) for each in cameras)) == len(cameras))
        parts = {
            "tracker": psutil.Process(tracker.pid),
            "Redis for results": psutil.Process(results.info()["process_id"]),
            "Redis for queues": psutil.Process(queues.info()["process_id"]),
        }

        def published():
            return sum(status.published.frames for status in read_statuses(results, cameras))

        sender = Sender(queues, bundle, cameras, script, arguments.batch or batch)
        measure(sender, parts, published, len(cameras), round(arguments.seconds * RATE))
        frames = published()
        for name, client in (("results", results), ("queues", queues)):
            facts = client.info()
            traffic = (facts["total_net_input_bytes"] + facts["total_net_output_bytes"]) / frames
            print(f"Redis for {name}: {traffic / 1000:.1f} kB a frame, {facts['used_memory'] / 2**20:.0f} MB")
        print(f"95% are published within {1000 * np.percentile(delays(results, cameras), 95):.0f} ms")


if __name__ == "__main__":
    main()
