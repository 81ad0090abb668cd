"""About how many 1080p30 cameras this machine carries, from a few seconds of each stage's real work."""

import math
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import av
import joblib
import numpy as np
from av.video.reformatter import VideoReformatter

from tracklane.engines.detector import Detector, Pixels, scale
from tracklane.engines.manifest import InputSpec, Size
from tracklane.engines.samples import demo_video, sample_pictures
from tracklane.pipeline.stages.decoder.routing import AUDIT_SECONDS
from tracklane.pipeline.video.motion import MotionMeter
from tracklane.pipeline.video.nvdec import Nvdec
from tracklane.pipeline.video.recording import Recording
from tracklane.pipeline.video.schedule import AUTO_INTERVAL_SECONDS

CAMERA, RATE = Size(1080, 1920), 30
_FRAMES = 60
_SECONDS = 2.0
_REST_SECONDS = 0.001
"""An allowance of CPU time for each frame's tracking and its trips through Redis."""
_HEADROOM = 0.8
_MAX_STREAMS = 16


class Rate(NamedTuple):
    per_second: float
    cpu_seconds: float
    """For each item."""


class Capacity(NamedTuple):
    cameras: float
    limit: str


def detection_rate(detector: Detector, batch: int) -> Rate:
    size, content = detector.manifest.input.place(CAMERA)
    pictures: list[Pixels] = [scale(sample_pictures()[1], content)] * batch
    return measure_rate(lambda: len(detector.detect(pictures, size)), detector.runner.lanes)


def with_audits(student: Rate, teacher: Rate) -> Rate:
    share = AUTO_INTERVAL_SECONDS / AUDIT_SECONDS[0]
    return Rate(
        1 / (1 / student.per_second + share / teacher.per_second),
        student.cpu_seconds + share * teacher.cpu_seconds,
    )


def decoding_rate(spec: InputSpec, nvdec: Nvdec | None) -> Rate:
    """With the motion of every frame, and the scaling of those that would be detected."""
    content = spec.place(CAMERA).content
    with tempfile.TemporaryDirectory() as folder:
        clip = _write_clip(Path(folder, "clip.h264"))

        def play() -> int:
            meter, scaler = MotionMeter(), VideoReformatter()
            for number, frame in enumerate(Recording(str(clip), nvdec=nvdec)):
                meter.measure(frame)
                if number % round(RATE * AUTO_INTERVAL_SECONDS) == 0:
                    frame.scaled(scaler, content, "rgb24")
            return number + 1

        return measure_rate(play, min(joblib.cpu_count(), _MAX_STREAMS))


def estimate(detection: Rate, decoding: Rate, on_gpus: tuple[int, int]) -> Capacity:
    """`on_gpus` counts the GPUs that detect and that decode, each as fast as the one that was measured."""
    cpu_seconds = (
        RATE * (decoding.cpu_seconds + _REST_SECONDS) + detection.cpu_seconds / AUTO_INTERVAL_SECONDS
    )
    detecting, decoders = (count or math.inf for count in on_gpus)
    cameras, limit = min(
        (joblib.cpu_count() / cpu_seconds, "the CPU"),
        (detecting * detection.per_second * AUTO_INTERVAL_SECONDS, "the detector"),
        (decoders * decoding.per_second / RATE, "the GPU's decoder"),
    )
    return Capacity(_HEADROOM * cameras, limit)


def measure_rate(work: Callable[[], int], threads: int, seconds: float = _SECONDS) -> Rate:
    """`work` returns how many items it did."""

    def repeat(deadline: float) -> int:
        done = work()
        while time.perf_counter() < deadline:
            done += work()
        return done

    with ThreadPoolExecutor(threads) as pool:
        sum(pool.map(repeat, [0] * threads))  # Compiling is not counted.
        began, cpu = time.perf_counter(), time.process_time()
        done = sum(pool.map(repeat, [began + seconds] * threads))
    return Rate(done / (time.perf_counter() - began), (time.process_time() - cpu) / done)


def _write_clip(path: Path) -> Path:
    """The demo's footage as a camera would send it: H.264 at 4 Mbit/s, without B-frames."""
    with av.open(demo_video()) as source, av.open(path, "w") as target:
        stream = target.add_stream("libx264", RATE, {"preset": "veryfast", "bf": "0", "b": "4M"})
        stream.height, stream.width = CAMERA
        for number, frame in enumerate(source.decode(video=0)):
            if 137 <= number < 137 + _FRAMES:
                target.mux(
                    stream.encode(
                        av.VideoFrame.from_ndarray(np.asarray(frame.to_ndarray(format="rgb24"), np.uint8))
                    )
                )
        target.mux(stream.encode())
    # A raw stream can be repeated as it is, which spreads the cost of opening a decoder.
    path.write_bytes(path.read_bytes() * 5)
    return path
