"""The frames a second that one tracker process and one Redis carry, and the tracker's memory over time.

A video is decoded and detected once. Its messages and pictures are then replayed for many live cameras,
as decoders and inference workers would send and take them.
"""

import argparse
import contextlib
import sys
import tempfile
import time
from pathlib import Path

import psutil
from av.video.reformatter import VideoReformatter
from msgspec.structs import replace

from benchmarks.peers import DATA
from tests.support.servers import redis_server, running, wait_for
from tracklane.engines.backends import open_runner
from tracklane.engines.detector import Detector
from tracklane.engines.store import get_bundle
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.stage_messages import (
    FrameMeta,
    Frames,
    InferenceRequest,
    InferenceResult,
    PackedMotion,
    RequestId,
)
from tracklane.pipeline.domain.status import Position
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
REPORTS = 10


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


class Sender:
    def __init__(self, client, bundle, cameras, script):
        self._client, self._script = client, script
        self._model = request_queues.ServedModel(bundle.digest, bundle.manifest)
        self._queues, self._results = (
            request_queues.RequestQueues(client, self._model, "load"),
            ResultSender(client),
        )
        self._queues.create_groups()
        self._cameras = [
            (each, Inbox(client, each), Lease.acquire(client, keys.decoder_lease(each.name, each.added)))
            for each in cameras
        ]

    def send(self, number):
        for offset, (camera, inbox, lease) in enumerate(self._cameras):
            meta, detection = self._script[(number + offset) % len(self._script)]
            request_id = RequestId(lease.token, number) if detection else None
            meta = replace(meta, number=number, pts=number / RATE, time=time.time(), request_id=request_id)
            inbox.send(lease, Frames("load", [meta]), Position(number, meta.pts, meta.time))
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


def measure(sender, parts, published, cameras, frames):
    def cpu():
        return [sum(process.cpu_times()[:2]) for process in parts.values()]

    sender.send(0)
    wait_for(lambda: published() == cameras)
    began, before, steps = time.monotonic(), cpu(), frames // cameras
    for number in range(1, steps + 1):
        time.sleep(max(0, began + number / RATE - time.monotonic()))
        sender.send(number)
        if number % (steps // REPORTS) == 0:
            print(
                f"{published():9} frames: tracker {parts['tracker'].memory_info().rss / 2**20:.1f} MB",
                flush=True,
            )
    wait_for(lambda: published() == cameras * (steps + 1), 10)
    print(f"{cameras} cameras, {cameras * steps / (time.monotonic() - began):.0f} frames/s")
    for name, start, end in zip(parts, before, cpu(), strict=True):
        print(f"{name}: {cameras * steps / (end - start):.0f} frames for each second of CPU time")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--video", default=str(DATA / "video/MOT16-09.mp4"))
    parser.add_argument("--model", default=str(DATA / "models/yolox_nano.onnx"))
    parser.add_argument("--cameras", type=int, default=100)
    parser.add_argument("--frames", type=int, default=1_000_000)
    arguments = parser.parse_args()
    bundle = get_bundle(arguments.model)
    script = list(record(arguments.video, bundle))
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        urls = [stack.enter_context(redis_server(folder, "--appendonly", kept)) for kept in ("yes", "no")]
        results, queues = map(connect, urls)
        command = [sys.executable, "-P", "-m", "tracklane", "stage", "tracker"]
        tracker = stack.enter_context(running(*command, "--redis", urls[0], "--queue-redis", urls[1]))
        parts = {
            "tracker": psutil.Process(tracker.pid),
            "Redis for results": psutil.Process(results.info()["process_id"]),
            "Redis for queues": psutil.Process(queues.info()["process_id"]),
        }
        registry = Registry(results)
        cameras = [registry.add(Camera(name=f"c{n}", source="", live=True)) for n in range(arguments.cameras)]

        def published():
            return sum(status.published.frames for status in read_statuses(results, cameras))

        measure(Sender(queues, bundle, cameras, script), parts, published, len(cameras), arguments.frames)
        frames = published()
        for name, client in (("results", results), ("queues", queues)):
            facts = client.info()
            traffic = (facts["total_net_input_bytes"] + facts["total_net_output_bytes"]) / frames
            print(f"Redis for {name}: {traffic / 1000:.1f} kB a frame, {facts['used_memory'] / 2**20:.0f} MB")


if __name__ == "__main__":
    main()
