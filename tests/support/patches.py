"""Video whose truth is known exactly, and a real bundle that detects what is in it.

A red patch swings from side to side over a grey texture, and a blue one stands still.
"""

import math

import av
import cv2
import numpy as np
import onnx

from tracklane.engines.boxes import iou
from tracklane.engines.bundle import GRAPH_FILE, Bundle, write_manifest
from tracklane.engines.manifest import InputSpec, Manifest, Size, Thresholds

WIDTH, HEIGHT, RATE, FRAMES = 640, 360, 25, 100
BLUE_BOX = [40, 280, 120, 340]
THRESHOLDS = Thresholds(weak=0.2, confident=0.5, certain=0.8, nms_iou=0.5)
ENCODINGS = {
    "h264": {},
    "references": {"refs": "4"},
    "b-frames": {"bf": "3", "refs": "3"},
    "keyframes": {"g": "1"},
    "hevc": {"codec": "libx265", "x265-params": "log-level=none", "preset": "veryfast"},
    "mjpeg": {"codec": "mjpeg", "pixel_format": "yuvj420p", "qmax": "4"},
}


def red_box(frame):
    """Returns the red patch's (left, top, right, bottom) in the frame of this number, in pixels."""
    left = round(270 - 150 * math.cos(2 * math.pi * frame / FRAMES))
    return [left, 60, left + 100, 220]


def overlap(first, second):
    """Returns the IoU of two (left, top, right, bottom) boxes."""
    return iou(np.array([first], float), np.array([second], float))[0, 0]


def texture(height, width, seed):
    """Returns smooth noise for motion to be measured on: (height, width, 1) of uint8, below 70."""
    noise = np.random.default_rng(seed).integers(0, 70, (height // 6, width // 6), np.uint8)
    return cv2.resize(noise, (width, height))[..., None]


def picture(frame, red=red_box):
    """Draws the frame of this number, as (HEIGHT, WIDTH, 3) RGB of uint8.

    `red` gives the red patch's box in each frame. It may lie partly or wholly outside the picture.
    """
    pixels = texture(HEIGHT, WIDTH, 0) + np.full(3, 90, np.uint8)
    for seed, (box, colour) in enumerate([(red(frame), (180, 0, 0)), (BLUE_BOX, (0, 0, 180))], 1):
        left, top, right, bottom = box
        patch = texture(bottom - top, right - left, seed) + np.uint8(colour)
        start, end = np.clip([left, right], 0, WIDTH)
        pixels[top:bottom, start:end] = patch[:, start - left : end - left]
    return pixels


def write_clip(
    path,
    frames=FRAMES,
    codec="libx264",
    pixel_format="yuv420p",
    size=(HEIGHT, WIDTH),
    draw=picture,
    rate=RATE,
    **options,
):
    """Encodes the frames that `draw` gives, and returns `path`.

    It encodes as a camera would, unless the codec's `options` say otherwise.
    """
    container_options = {"movflags": "+faststart"} if path.suffix == ".mp4" else {}
    with av.open(path, "w", container_options=container_options) as container:
        stream = container.add_stream(codec, rate, {"bf": "0", "refs": "1", "g": "25", **options})
        encoder = stream.codec_context
        encoder.height, encoder.width = size
        encoder.pix_fmt = pixel_format
        for frame in range(frames):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(draw(frame), "rgb24")))
        container.mux(stream.encode())
    return path


def write_turned(video, path, quarter_turns):
    """Copies a video to `path`, and tags the copy as turned anticlockwise."""
    with av.open(video) as source, av.open(path, "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        stream.set_display_rotation(90 * quarter_turns)
        for packet in source.demux():
            if packet.size:
                packet.stream = stream
                target.mux(packet)
    return path


def write_patch_model(folder):
    """Writes and opens a bundle that finds the red and the blue patch by their colour."""
    import torch

    class Patches(torch.nn.Module):
        def forward(self, pictures):
            red, green, blue = pictures.float().unbind(-1)
            rows = []
            for index, channel in enumerate((red, blue)):
                mask = (channel - green > 100).float()
                (left, right), (top, bottom) = (self.extent(mask.amax(axis)) for axis in (1, 2))
                found = mask.amax((1, 2))
                rows.append(torch.stack([left, top, right, bottom, 0.9 * found, found * index], -1))
            return torch.stack(rows, 1)

        def extent(self, present):
            """Returns where the ones in each row of (batch, length) begin and end."""
            places = torch.arange(present.shape[1])
            return (places + 1000 * (1 - present)).amin(1), ((places + 1) * present).amax(1)

    free = torch.export.Dim.DYNAMIC
    example = (torch.zeros(2, 32, 48, 3, dtype=torch.uint8),)
    program = torch.onnx.export(Patches().eval(), example, dynamic_shapes=({0: free, 1: free, 2: free},))
    onnx.save(program.model_proto, folder / GRAPH_FILE)
    sizes = (Size(144, 256), Size(256, 144), Size(256, 256))
    write_manifest(
        folder,
        Manifest(
            name="patches",
            origin="tests",
            importer="onnx_file",
            labels=("red", "blue"),
            input=InputSpec("letterbox", sizes),
            thresholds=THRESHOLDS,
        ),
    )
    return Bundle.open(folder)
