"""Estimates how many 1080p30 cameras this machine carries, from a few seconds of each stage's real work."""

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
from tracklane.pipeline.drift.guard import AUDIT_SECONDS
from tracklane.pipeline.video.motion import MotionMeter
from tracklane.pipeline.video.nvdec import Nvdec
from tracklane.pipeline.video.recording import Recording
from tracklane.pipeline.video.schedule import AUTO_INTERVAL_SECONDS

CAMERA_SIZE = Size(1080, 1920)
_CAMERA_FPS = 30
_CLIP_FRAMES = range(137, 197)
"""The frames of the demo's footage that are decoded."""
_CLIP_REPEATS = 5
_SECONDS = 2.0
_OVERHEAD_SECONDS = 0.001
"""An allowance of CPU time for each frame's tracking and its trips through Redis."""
_HEADROOM = 0.8
"""The fraction of the measured capacity that is promised."""
_MAX_STREAMS = 16


class Rate(NamedTuple):
    """How fast some work goes: items a second, and seconds of CPU time for each item."""

    per_second: float
    cpu_seconds: float


class Capacity(NamedTuple):
    """How many cameras a machine carries, and the name of the part that limits that."""

    cameras: float
    limit: str


def detection_rate(detector: Detector, batch: int) -> Rate:
    """Measures the pictures a second that a detector handles, in batches of this size."""
    size, content = detector.manifest.input.place(CAMERA_SIZE)
    pictures: list[Pixels] = [scale(sample_pictures()[1], content)] * batch
    return measure_rate(lambda: len(detector.detect(pictures, size)), detector.runner.lanes)


def with_audits(student: Rate, teacher: Rate) -> Rate:
    """The effective detection rate of a student model, including the cost of its teacher's audits.

    An audit runs the larger teacher model on one of the student's frames, to check that they still agree.
    """
    share = AUTO_INTERVAL_SECONDS / AUDIT_SECONDS[0]
    return Rate(
        1 / (1 / student.per_second + share / teacher.per_second),
        student.cpu_seconds + share * teacher.cpu_seconds,
    )


def decoding_rate(spec: InputSpec, nvdec: Nvdec | None) -> Rate:
    """Measures decoding in frames a second, including motion measurement and scaling for the detector."""
    content = spec.place(CAMERA_SIZE).content
    with tempfile.TemporaryDirectory() as folder:
        clip = _write_clip(Path(folder, "clip.h264"))

        def decode_clip() -> int:
            meter, scaler = MotionMeter(), VideoReformatter()
            for number, frame in enumerate(Recording(str(clip), nvdec=nvdec)):
                meter.measure(frame)
                if number % round(_CAMERA_FPS * AUTO_INTERVAL_SECONDS) == 0:
                    frame.scaled(scaler, content, "rgb24")
            return number + 1

        return measure_rate(decode_clip, min(joblib.cpu_count(), _MAX_STREAMS))


def estimate(detection: Rate, decoding: Rate, detecting_gpus: int, decoding_gpus: int) -> Capacity:
    """The capacity that these rates allow, if each GPU is as fast as the one that was measured.

    A count of 0 GPUs means that the CPU does that work.
    """
    cpu_seconds = (
        _CAMERA_FPS * (decoding.cpu_seconds + _OVERHEAD_SECONDS)
        + detection.cpu_seconds / AUTO_INTERVAL_SECONDS
    )
    detecting = detecting_gpus or math.inf
    decoders = decoding_gpus or math.inf
    cameras, limit = min(
        (joblib.cpu_count() / cpu_seconds, "the CPU"),
        (detecting * detection.per_second * AUTO_INTERVAL_SECONDS, "the detector"),
        (decoders * decoding.per_second / _CAMERA_FPS, "the GPU's decoder"),
    )
    return Capacity(_HEADROOM * cameras, limit)


def measure_rate(work: Callable[[], int], threads: int, seconds: float = _SECONDS) -> Rate:
    """Repeats `work` in several threads and measures its rate. `work` returns how many items it did."""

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
    """Writes the demo's footage as a camera would send it: H.264 at 4 Mbit/s, without B-frames."""
    with av.open(demo_video()) as source, av.open(path, "w") as target:
        stream = target.add_stream("libx264", _CAMERA_FPS, {"preset": "veryfast", "bf": "0", "b": "4M"})
        stream.codec_context.height, stream.codec_context.width = CAMERA_SIZE
        for number, frame in enumerate(source.decode(video=0)):
            if number in _CLIP_FRAMES:
                pixels = np.asarray(frame.to_ndarray(format="rgb24"), np.uint8)
                target.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        target.mux(stream.encode())
    # A raw stream can be repeated as it is, which spreads the cost of opening a decoder.
    path.write_bytes(path.read_bytes() * _CLIP_REPEATS)
    return path
