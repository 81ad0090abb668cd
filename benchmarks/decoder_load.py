"""The CPU time that live cameras need in the decoder when a GPU decodes and detects at no cost.

A real RTSP server plays a video as each camera, and real workers serve them. Only NVDEC is faked, by looking
up pictures that were decoded beforehand, and the model finds nothing. Needs `scripts/setup dev`.

To measure another release, run this file with `python -P`, and with that release on PYTHONPATH.
"""

import argparse
import contextlib
import os
import sys
import tempfile
import time
from pathlib import Path

import av
import numpy as np
import onnx
import psutil

from benchmarks.peers import DATA, HERE
from tests.support.patches import THRESHOLDS
from tests.support.servers import publishing, redis_server, rtsp_server, running, wait_for
from tracklane import __main__ as command_line
from tracklane.engines import gpus
from tracklane.engines.bundle import GRAPH_FILE, write_manifest
from tracklane.engines.manifest import InputSpec, Manifest, Size
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.transport.connection import connect
from tracklane.pipeline.transport.registry import Registry
from tracklane.pipeline.transport.statuses import read_statuses
from tracklane.pipeline.video import nvdec

INPUT = InputSpec("letterbox", (Size(384, 672),))
"""The size at which the default model sees a wide picture."""
FLEET_FRAMES_PER_SECOND = 150 * 30
SETTLING_SECONDS = 4
_KEY_BYTES = 64
_BLIND_MODEL = """
<ir_version: 8, opset_import: ["": 17]>
blind (uint8[batch, height, width, 3] pictures) => (float[batch, 1, 6] candidates)
<int64[2] starts = {0, 0}, int64[2] ends = {1, 2}, int64[2] axes = {1, 2}, int64[3] shape = {-1, 1, 6},
 float zero = {0}>
{
    corner = Slice(pictures, starts, ends, axes)
    numbers = Cast<to = 1>(corner)
    row = Reshape(numbers, shape)
    candidates = Mul(row, zero)
}
"""


class FakeNvdec:
    """Stands in for FFmpeg's cuvid decoder. It knows a packet by its last bytes, which RTSP leaves alone."""

    def __init__(self, video):
        self._pictures = {}
        with av.open(video) as container:
            for packet in container.demux(video=0):
                for image in packet.decode():
                    height, width = INPUT.place(Size(image.height, image.width)).content
                    self._pictures[self._key(packet)] = image.reformat(width, height, "nv12").to_ndarray()

    def decode(self, packet):
        if packet is None or not packet.size:
            return []
        image = av.VideoFrame.from_numpy_buffer(self._pictures[self._key(packet)], "nv12")
        image.pts, image.key_frame = packet.pts, packet.is_keyframe
        return [image]

    @staticmethod
    def _key(packet):
        return bytes(memoryview(packet)[-_KEY_BYTES:])


def run_decoder(video, redis_url):
    """Runs `tracklane stage decoder` in this process, on the fake."""
    codec = FakeNvdec(video)
    nvdec.is_present = lambda: True
    nvdec.open_codec = lambda *_: codec
    gpus.decoder_load = lambda _: 0.0
    sys.argv[1:] = ["stage", "decoder", "--decoder", "nvdec", "--redis", redis_url]
    command_line.main()


def write_blind_model(folder):
    folder.mkdir()
    onnx.save(onnx.parser.parse_model(_BLIND_MODEL), folder / GRAPH_FILE)
    manifest = Manifest(
        name="blind",
        origin="benchmarks",
        importer="onnx_file",
        labels=("a",),
        input=INPUT,
        thresholds=THRESHOLDS,
    )
    write_manifest(folder, manifest)
    return folder


def measure(decoder, client, cameras, seconds):
    def totals():
        statuses = read_statuses(client, cameras)
        counts = [
            (each.published.frames, each.published.frames_dropped, each.detector.frames_detected)
            for each in statuses
        ]
        return np.array([sum(decoder.cpu_times()[:2]), *np.sum(counts, axis=0)])

    wait_for(lambda: all(each.detector.frames_detected for each in read_statuses(client, cameras)), 90)
    time.sleep(SETTLING_SECONDS)
    before = totals()
    time.sleep(seconds)
    cpu, frames, dropped, detected = totals() - before
    if dropped:
        raise SystemExit(f"The decoder dropped {dropped:.0f} frames. Try fewer cameras.")
    print(
        f"{len(cameras)} cameras: {frames / seconds:.0f} frames/s, "
        f"{detected / frames:.1%} detected, {decoder.memory_info().rss / 2**20:.0f} MB\n"
        f"The decoder takes {1000 * cpu / frames:.2f} ms a frame, "
        f"or {FLEET_FRAMES_PER_SECOND * cpu / frames:.1f} cores for 150 cameras at 30 fps."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--video", default=str(DATA / "video/MOT16-09.mp4"), help="without B-frames")
    parser.add_argument("--cameras", type=int, default=24)
    parser.add_argument("--seconds", type=float, default=17.5, help="the video's length is best")
    parser.add_argument("--be-decoder", metavar="REDIS", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.be_decoder:
        run_decoder(arguments.video, arguments.be_decoder)
    os.environ["PATH"] += f"{os.pathsep}{HERE.parent / '.tools/bin'}"
    os.environ["PYTHONPATH"] = str(HERE.parent)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        redis_url = stack.enter_context(redis_server(folder))
        source = f"{stack.enter_context(rtsp_server(folder))}/camera"
        stack.enter_context(publishing(arguments.video, source))
        python, model = [sys.executable, "-P"], write_blind_model(folder / "model")
        for role in (["tracker"], ["inference", "--model", model, "--backend", "openvino"]):
            stack.enter_context(running(*python, "-m", "tracklane", "stage", *role, "--redis", redis_url))
        command = [*python, __file__, "--video", arguments.video, "--be-decoder", redis_url]
        decoder = psutil.Process(stack.enter_context(running(*command)).pid)
        client = connect(redis_url)
        names = (f"c{number}" for number in range(arguments.cameras))
        cameras = [Registry(client).add(Camera(name=name, source=source, live=True)) for name in names]
        measure(decoder, client, cameras, arguments.seconds)


if __name__ == "__main__":
    main()
