"""Large pictures with labelled videos pasted into them, and scenes in which nothing far moves."""

from typing import NamedTuple

import cv2
import numpy as np

from tests.support.hota import read_labels
from tests.support.patches import write_clip, write_turned
from tests.support.servers import ffmpeg

UHD, QHD, FHD = (3840, 2160), (2560, 1440), (1920, 1080)
H264 = "-c:v libx264 -preset superfast -bf 0 -g 50 -crf 20"
HEVC = "-c:v libx265 -preset ultrafast -x265-params bframes=0:keyint=50:log-level=none -crf 22"
SIZES = {"TUD-Campus": (640, 480), "PETS09-S2L1": (768, 576), "junction": (960, 540)}
RATES = {"TUD-Campus": 25, "PETS09-S2L1": 7, "junction": 30}


class Inset(NamedTuple):
    scale: float
    left: int
    top: int


class Scene(NamedTuple):
    size: tuple[int, int]
    insets: list[Inset]
    video: str = "TUD-Campus"
    frames: int = 71
    step: int = 1
    """Every so many frames of the video are used."""
    grey: bool = False
    codec: str = H264
    filters: str = "null"
    turned: bool = False


SCENES = {
    "4k-grey": Scene(UHD, [Inset(0.5, 600, 1200)], grey=True),
    "4k-corner": Scene(UHD, [Inset(0.75, 3360, 0)]),
    "4k-three-groups": Scene(UHD, [Inset(0.5, 200, 300), Inset(0.4, 3000, 500), Inset(0.6, 1700, 1600)]),
    "4k-far-and-near": Scene(UHD, [Inset(0.5, 3000, 300), Inset(2.5, 100, 900)]),
    "1440p-hevc": Scene(QHD, [Inset(0.4, 1500, 400)], codec=HEVC),
    "1080p-noisy": Scene(FHD, [Inset(0.25, 1300, 200)], filters="noise=alls=8:allf=t"),
    "1080p-middling": Scene(FHD, [Inset(0.5, 200, 600)]),
    "1080p-larger": Scene(FHD, [Inset(0.75, 1200, 600)]),
    "1080p-large": Scene(FHD, [Inset(1, 700, 300)]),
    "1080p-5fps": Scene(FHD, [Inset(0.3, 300, 700)], step=5),
    "portrait-tag": Scene((1440, 2560), [Inset(0.4, 900, 500)], filters="transpose=1", turned=True),
    "very-wide": Scene((5120, 1080), [Inset(0.5, 4000, 400)]),
    "4k-pets": Scene(UHD, [Inset(1, 2000, 600)], "PETS09-S2L1", 200),
    "1440p-pets-2fps": Scene(QHD, [Inset(0.75, 400, 600)], "PETS09-S2L1", 300, step=3),
    "4k-junction": Scene(UHD, [Inset(1, 1400, 400)], "junction", 252),
}


def backdrop(data, size):
    """Returns a real picture of an empty room, as RGB."""
    _, picture = cv2.VideoCapture(str(data / "video/one-by-one-person-detection.mp4")).read()
    return cv2.resize(picture[..., ::-1], size, interpolation=cv2.INTER_CUBIC)


def write_scene(scene, data, path):
    picture = np.full((*scene.size[::-1], 3), 128, np.uint8) if scene.grey else backdrop(data, scene.size)
    still = path.with_suffix(".png")
    cv2.imwrite(str(still), picture[..., ::-1])
    rate = f"{RATES[scene.video]}/{scene.step}"
    timing = f"settb={scene.step}/{RATES[scene.video]},setpts=N"
    graph = [f"[0]format=yuv420p,loop=-1:1,{timing}[under0]"]
    for index, (scale, left, top) in enumerate(scene.insets):
        width, height = (round(side * scale) for side in SIZES[scene.video])
        graph.append(f"[1]framestep={scene.step},scale={width}:{height},{timing}[inset{index}]")
        graph.append(f"[under{index}][inset{index}]overlay={left}:{top}:shortest=1[under{index + 1}]")
    graph.append(f"[under{len(scene.insets)}]{scene.filters}")
    target = path.with_suffix(".stored.mp4") if scene.turned else path
    inputs = "-i", still, "-i", data / f"video/{scene.video}.mp4"
    length = "-r", rate, "-frames:v", str(-(-scene.frames // scene.step))
    ffmpeg(*inputs, "-filter_complex", ";".join(graph), *length, *scene.codec.split(), target)
    if scene.turned:
        write_turned(target, path, 1)


def labels_of(scene, data):
    """Returns the scene's MOTChallenge labels, or None if its video has none."""
    path = data / f"video/{scene.video}.gt.txt"
    if not path.exists():
        return None
    labels = read_labels(path)
    labels = labels[(labels[:, 0] <= scene.frames) & ((labels[:, 0] - 1) % scene.step == 0)]
    labels[:, 0] = (labels[:, 0] - 1) // scene.step + 1
    copies = []
    for index, (scale, left, top) in enumerate(scene.insets):
        copy = labels.copy()
        copy[:, 1] += 1000 * index
        copy[:, 2:6] = copy[:, 2:6] * scale + (left, top, 0, 0)
        copies.append(copy)
    return np.vstack(copies)


def clock(picture, seconds, _):
    text = f"2030-01-01 12:00:{seconds:04.1f}"
    cv2.putText(picture, text, (40, 60), cv2.FONT_HERSHEY_SIMPLEX, 1.3, (255, 255, 255), 3)


def rain(picture, _, random):
    for x, y in random.integers(0, FHD, (150, 2)).tolist():
        cv2.line(picture, (x, y), (x + 6, y + 40), (230, 230, 230), 2)


def drizzle(picture, _, random):
    for x, y in random.integers(0, FHD, (15, 2)).tolist():
        cv2.line(picture, (x, y), (x + 6, y + 40), (255, 255, 255), 3)


def leaves(picture, seconds, _):
    _bush(picture, seconds, (300, 300), radius=30, sway=8, hertz=0.4)
    _bush(picture, seconds, (900, 200), radius=20, sway=15, hertz=1.1)
    _bush(picture, seconds, (1500, 700), radius=150, sway=12, hertz=0.7)


def hedge(picture, seconds, _):
    for index in range(6):
        _bush(picture, seconds + index / 5, (400 + 150 * index, 500), radius=80 + index, sway=10, hertz=0.5)


def branch(picture, seconds, _):
    """Draws a bush that swings slowly by three quarters of its own size, which is much like a traveller."""
    _bush(picture, seconds, (700, 800), radius=35, sway=20, hertz=0.25)


def _bush(picture, seconds, centre, radius, sway, hertz):
    random = np.random.default_rng(radius)
    for _ in range(radius):
        phase = 2 * np.pi * hertz * seconds + random.uniform(0, 1.5)
        gust = sway * (np.sin(phase) + 0.3 * np.sin(2.7 * phase))
        leaf = random.uniform(-radius, radius, 2) + centre + gust * np.array([1, 0.3])
        colour = 30, int(random.integers(60, 200)), 30
        cv2.ellipse(picture, (leaf.tolist(), (18, 9), random.uniform(0, 180)), colour, -1, cv2.LINE_AA)


def noise(picture, _, random):
    cv2.add(picture, random.integers(0, 24, picture.shape, np.uint8), picture)


def pan(picture, seconds, _):
    picture[:] = np.roll(picture, round(25 * seconds), axis=1)


def shake(picture, _, random):
    picture[:] = np.roll(picture, random.integers(-2, 3, 2), axis=(0, 1))


DISTRACTIONS = {
    each.__name__: each for each in (noise, clock, rain, drizzle, leaves, hedge, branch, pan, shake)
}


def write_distraction(name, data, path, seconds=30, rate=10):
    still, random = backdrop(data, FHD), np.random.default_rng(1)

    def draw(frame):
        picture = still.copy()
        DISTRACTIONS[name](picture, frame / rate, random)
        return picture

    write_clip(path, seconds * rate, size=FHD[::-1], draw=draw, rate=rate, preset="superfast", b="6M")
