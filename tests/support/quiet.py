"""Video of a scene that is still but for sensor noise, and in which something happens now and then."""

import functools
import itertools

import cv2
import numpy as np

from tests.support.patches import HEIGHT, RATE, WIDTH, texture, write_clip

GOP = 25
CONSTANT_QUALITY = {"preset": "veryfast", "crf": "26", "sc_threshold": "0"}
CONSTANT_RATE = {"preset": "veryfast", "b": "1M", "maxrate": "1M", "bufsize": "1M", "sc_threshold": "0"}


def hevc(**parameters):
    settings = {"log-level": "none", "scenecut": 0, "keyint": GOP, **parameters}
    joined = ":".join(f"{name}={value}" for name, value in settings.items())
    return {"codec": "libx265", "preset": "ultrafast", "crf": "26", "x265-params": joined}


@functools.cache
def _noisy_backgrounds():
    background = texture(HEIGHT, WIDTH, 0) + np.full(3, 90, np.uint8)
    noise = np.random.default_rng(1).integers(0, 3, (7, HEIGHT, WIDTH, 1), np.uint8)
    return background + noise


def write_quiet(path, frames, visits=(), clock=False, **encoding):
    """Writes the scene. A visit is (first frame, frame after the last, height): a red patch walks by."""

    def draw(frame):
        pixels = _noisy_backgrounds()[frame % 7].copy()
        for first, end, height in visits:
            if first <= frame < end:
                left = 200 + 2 * (frame - first)
                patch = texture(height, height // 2, 1) + np.uint8((180, 0, 0))
                pixels[150 : 150 + height, left : left + height // 2] = patch
        if clock:
            text = f"12:00:{(frame + 10) // RATE % 60:02}"
            cv2.putText(pixels, text, (20, 24), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255, 255, 255), 2)
        return pixels

    return write_clip(path, frames, draw=draw, **(encoding or CONSTANT_QUALITY))


def shows_red(frame):
    """Whether a frame's picture holds a visitor."""
    pixels = frame.image.to_ndarray(format="rgb24")[150:].astype(int)
    return np.count_nonzero(pixels[..., 0] - pixels[..., 2] > 100) > 20


def outline(frames):
    """A short text of what became of the frames, for a failing test to show: moving, still or repeated."""
    letters = ("r" if each.decoded.repeated else "s" if each.still else "M" for each in frames)
    return " ".join(f"{letter}{len(list(run))}" for letter, run in itertools.groupby(letters))
