"""Estimates how many 1080p30 cameras this machine carries, from a few seconds of each stage's real work."""

import math
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import av
import joblib
import numpy as np
from av.video.reformatter import VideoReformatter

from tracklane.engines.detector import Detector, Pixels, scale
from tracklane.engines.manifest import InputSpec, Size
from tracklane.engines.samples import demo_video, sample_pictures
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.drift.guard import AUDIT_SECONDS
from tracklane.pipeline.video.nvdec import Nvdec
from tracklane.pipeline.video.schedule import AUTO_INTERVAL_SECONDS, MAX_STILL_SECONDS
from tracklane.pipeline.video.selection import open_recording, select_frames

CAMERA_SIZE = Size(1080, 1920)
_CAMERA_FPS = 30
_SECONDS = 2.0
_HEADROOM = 0.8
"""The fraction of the measured capacity that is promised."""
_MAX_STREAMS = 16


class Scene(NamedTuple):
    """A kind of scene for which the number of cameras is estimated."""

    name: str
    frames: Sequence[int]
    """The frames of the demo's footage that stand for it."""
    repeats: int
    quality: dict[str, str]
    """The encoder's options for its bit rate."""
    detection_seconds: float
    """The time between its detections."""
    overhead_seconds: float
    """An allowance of CPU time for receiving each frame, tracking it, and its trips through Redis."""
    measuring_seconds: float


BUSY = Scene("busy", range(137, 197), 5, {"b": "4M"}, AUTO_INTERVAL_SECONDS, 0.0006, _SECONDS)
STILL = Scene("still", [150] * 60, 30, {"qp": "24"}, MAX_STILL_SECONDS, 0.0002, _SECONDS / 2)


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


def decoding_rate(scene: Scene, spec: InputSpec, nvdec: Nvdec | None) -> Rate:
    """Measures a decoder's work in frames a second: decoding, motion, and choosing and scaling frames."""
    content = spec.place(CAMERA_SIZE).content
    with tempfile.TemporaryDirectory() as folder:
        camera = Camera(name="doctor", source=str(_write_clip(Path(folder, "clip.mp4"), scene)), live=False)

        def decode_clip() -> int:
            recording, scaler = open_recording(camera, 1, spec, nvdec), VideoReformatter()
            for selected in select_frames(recording, camera.options, scene=recording.scene):
                if selected.detect:
                    selected.frame.scaled(scaler, content, "rgb24")
            return selected.number + 1

        return measure_rate(decode_clip, min(joblib.cpu_count(), _MAX_STREAMS), scene.measuring_seconds)


def estimate(
    scene: Scene, detection: Rate, decoding: Rate, detecting_gpus: int, decoding_gpus: int
) -> Capacity:
    """The capacity that these rates allow, if each GPU is as fast as the one that was measured.

    A count of 0 GPUs means that the CPU does that work.
    """
    cpu_seconds = (
        _CAMERA_FPS * (decoding.cpu_seconds + scene.overhead_seconds)
        + detection.cpu_seconds / scene.detection_seconds
    )
    detecting = detecting_gpus or math.inf
    decoders = decoding_gpus or math.inf
    cameras, limit = min(
        (joblib.cpu_count() / cpu_seconds, "the CPU"),
        (detecting * detection.per_second * scene.detection_seconds, "the detector"),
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


def _write_clip(path: Path, scene: Scene) -> Path:
    """Writes the demo's footage as a camera would send it: H.264 without B-frames, a keyframe every 2 s."""
    with av.open(demo_video()) as source:
        wanted = islice(source.decode(video=0), max(scene.frames) + 1)
        pictures = {number: frame for number, frame in enumerate(wanted) if number in scene.frames}
    with av.open(path, "w") as target:
        stream = target.add_stream("libx264", _CAMERA_FPS, {"preset": "veryfast", "bf": "0", **scene.quality})
        stream.codec_context.height, stream.codec_context.width = CAMERA_SIZE
        packets = []
        for number in scene.frames:
            pixels = np.asarray(pictures[number].to_ndarray(format="rgb24"), np.uint8)
            packets += stream.encode(av.VideoFrame.from_ndarray(pixels))
        packets += stream.encode()
        # Repeating the packets is quicker than encoding more, and spreads the cost of starting.
        for number, packet in enumerate(packets * scene.repeats):
            copy = av.Packet(bytes(packet))
            copy.stream, copy.is_keyframe, copy.time_base = (
                stream,
                packet.is_keyframe,
                Fraction(1, _CAMERA_FPS),
            )
            copy.pts = copy.dts = number
            target.mux(copy)
    return path
