"""The labelled vehicles of UA-DETRAC's MVI_20011, as a poor detector would report them.

The sequence has no pictures. For motion and colours, small photographs of vehicles are pasted on a road.
"""

import collections
from typing import NamedTuple

import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from tests.support.patches import THRESHOLDS, texture, write_clip
from tracklane.engines.boxes import to_centred
from tracklane.engines.colours import colour_signatures
from tracklane.engines.detections import Detections
from tracklane.engines.manifest import InputSpec, Size
from tracklane.pipeline.analytics.counter import Counter, CounterState
from tracklane.pipeline.domain.cameras import Camera, CameraOptions
from tracklane.pipeline.domain.shapes import Shapes
from tracklane.pipeline.domain.stage_messages import (
    Ended,
    FrameMeta,
    Frames,
    InboxEntry,
    InferenceResult,
    PackedMotion,
    RequestId,
)
from tracklane.pipeline.domain.status import Counts, Status
from tracklane.pipeline.domain.stream_ids import StreamId
from tracklane.pipeline.outputs.mot_text import read_labels
from tracklane.pipeline.processor.camera_processor import CameraProcessor
from tracklane.pipeline.processor.checkpoint import Checkpoint
from tracklane.pipeline.video.motion import MotionMeter
from tracklane.pipeline.video.selection import open_recording

SIZE, RATE, FRAMES, DETECT_EVERY = Size(540, 960), 25, 664, 8
CLASSES = ("car", "truck", "bus")
MISSED, JITTER, SWAPPED, DOUBLED = 0.1, 0.03, 0.1, 0.1
SHAPES = Shapes(
    {
        "far": ((0, 0.2), (1, 0.2)),
        "near": ((0.3, 0.7), (1, 0.7)),
        "side": ((0.86, 0.1), (0.86, 0.55)),
    }
)
"""A line across each arm: the far end of the road, its near end, and the turning from the right."""
_MODEL_SIZE = Size(234, 416)


class Vehicle(NamedTuple):
    id: int
    label: str
    box: np.ndarray
    """Corners, as fractions."""


def read_vehicles(data):
    """Returns the vehicles in each frame."""
    rows, _, types = read_labels(data / "detrac/MVI_20011.gt.txt")
    frames = [[] for _ in range(FRAMES)]
    for (frame, identity, left, top, width, height), kind in zip(rows, types, strict=True):
        box = np.array([left, top, left + width, top + height]) / (SIZE[::-1] * 2)
        frames[int(frame) - 1].append(Vehicle(int(identity), kind if kind in CLASSES else "truck", box))
    return frames


def render(vehicles, data, path):
    """Encodes the scene, and returns each frame's motion field and its picture at a model's size."""
    photographs = sorted((data / "vehicle-types").glob("*/*"))
    looks = {number: cv2.imread(str(photographs[number * 13]))[..., ::-1].copy() for number in range(54)}
    road = texture(*SIZE, 0) // 2 + np.full(3, 90, np.uint8)

    def draw(frame):
        picture = road.copy()
        for vehicle in sorted(vehicles[frame], key=lambda each: each.box[3]):
            left, top, right, bottom = vehicle.box * (SIZE[::-1] * 2)
            width, height, look = right - left, bottom - top, looks[vehicle.id]
            # The labels end at the picture's edge, but the vehicles do not.
            width = max(width, 1.3 * height) if right > SIZE.width - 3 else width
            height = max(height, 0.95 * width) if bottom > SIZE.height - 3 else height
            placing = np.array([[width / look.shape[1], 0, left], [0, height / look.shape[0], top]])
            cv2.warpAffine(look, placing, SIZE[::-1], picture, borderMode=cv2.BORDER_TRANSPARENT)
        return picture

    write_clip(path, FRAMES, size=SIZE, draw=draw, rate=RATE, preset="veryfast", g="50")
    camera = Camera(name="road", source=str(path), live=False)
    meter, scaler = MotionMeter(), VideoReformatter()
    recording = open_recording(camera, 1, InputSpec("letterbox", (_MODEL_SIZE,)))
    return [(meter.measure(frame), frame.scaled(scaler, _MODEL_SIZE, "rgb24")) for frame in recording]


def detect(vehicles, picture, random):
    """Returns one frame's detections, with jitter, misses, and classes that are swapped or doubled."""
    boxes, labels = [], []
    for vehicle in vehicles:
        if random.rand() < MISSED:
            continue
        wrong, luck = random.choice([each for each in CLASSES if each != vehicle.label]), random.rand()
        named = [wrong] if luck < SWAPPED else [vehicle.label, wrong][: 2 if luck < SWAPPED + DOUBLED else 1]
        for label in named:
            sides = np.tile(vehicle.box[2:] - vehicle.box[:2], 2)
            boxes.append(np.clip(vehicle.box + sides * random.normal(0, JITTER, 4), 0, 1))
            labels.append(label)
    boxes = np.reshape(boxes, (-1, 4))
    colours = b"" if picture is None else colour_signatures(picture, boxes).tobytes()
    return Detections.of(boxes, random.uniform(0.55, 0.98, len(boxes)), labels, colours)


def tracked_crossings(vehicles, rendered, seed):
    """Returns the crossings that a camera's processor counts. `rendered` is from `render`, or None."""
    random = np.random.RandomState(seed)  # Unlike a Generator's, its numbers are the same in every NumPy.
    messages = []
    for number in range(FRAMES):
        motion, picture = rendered[number] if rendered else (None, None)
        request = RequestId(1, number) if number % DETECT_EVERY == seed % DETECT_EVERY else None
        meta = FrameMeta(number, number / RATE, number / RATE, SIZE, PackedMotion.pack(motion), request)
        messages.append(Frames("poor", [meta]))
        if request:
            found = detect(vehicles[number], picture, random)
            messages.append(InferenceResult.of(request, "poor", THRESHOLDS, found))
    messages.append(Ended(FRAMES, [], failed=False))
    status = Status(added=1, run="1", live=False)
    processor = CameraProcessor("road", SHAPES, CameraOptions(), status, Checkpoint())
    processor.receive([InboxEntry(StreamId(number), each) for number, each in enumerate(messages, 1)], 0)
    processor.process(0)
    return [event for event in processor.output.events if event.type == "line_crossed"]


def labelled_crossings(vehicles):
    """Returns the crossings of the labelled tracks."""
    labels = {each.id: each.label for frame in vehicles for each in frame}
    counter, events = Counter(SHAPES, Counts(), labels, CounterState()), []
    for number, frame in enumerate(vehicles):
        ids, boxes = np.array([each.id for each in frame]), np.array([each.box for each in frame])
        events += counter.observe(ids, to_centred(boxes), SIZE.width / SIZE.height, number / RATE)
    return events + [event for identity in labels for event in counter.end(identity)]


def counts_of(crossings):
    return collections.Counter((each.name, each.direction) for each in crossings)


def routes_of(crossings):
    """Counts the tracks by the first and the last line that they crossed."""
    lines = collections.defaultdict(list)
    for each in crossings:
        lines[each.id].append(each.name)
    return collections.Counter((names[0], names[-1]) for names in lines.values() if len(names) > 1)


def error_shares(vehicles, rendered, seeds):
    """Returns the errors of the counts and of the routes, summed without signs, as shares of the truth."""
    labelled = labelled_crossings(vehicles)
    runs = [tracked_crossings(vehicles, rendered, seed) for seed in seeds]

    def share(tally):
        right = tally(labelled)
        wrong = sum((right - found).total() + (found - right).total() for found in map(tally, runs))
        return wrong / right.total() / len(runs)

    return share(counts_of), share(routes_of)
