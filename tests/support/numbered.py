"""The patches' video with each frame's number written in it, so that any picture of it can be recognised."""

import av
import cv2
import numpy as np

from tests.support.patches import BLUE_BOX, HEIGHT, WIDTH, picture

_BITS, _BIT_WIDTH, _BIT_HEIGHT = 8, 40, 24


def numbered(frame):
    """Draws `patches.picture`, with the frame's number as black and white bars along the top."""
    pixels = picture(frame)
    for bit in range(_BITS):
        pixels[:_BIT_HEIGHT, bit * _BIT_WIDTH : (bit + 1) * _BIT_WIDTH] = 255 * (frame >> bit & 1)
    return pixels


def number_in(image):
    """Reads the number in a BGR picture of any size."""
    row = cv2.resize(image, (WIDTH, HEIGHT))[_BIT_HEIGHT // 2, _BIT_WIDTH // 2 :: _BIT_WIDTH, 1]
    return sum(1 << bit for bit in range(_BITS) if row[bit] > 128)


def pictures_in(path):
    """Returns the time and the BGR picture of each of a video's frames."""
    with av.open(path) as video:
        return [(frame.time, frame.to_ndarray(format="bgr24")) for frame in video.decode(video=0)]


def numbers_in(path):
    return [number_in(image) for _, image in pictures_in(path)]


def detail(image, box):
    """How much of the patches' texture is left in a box: above 2 when sharp, and below 1 when blurred."""
    left, top, right, bottom = box
    inner = cv2.resize(image, (WIDTH, HEIGHT))[top + 12 : bottom - 12, left + 12 : right - 12, 1]
    inner = inner.astype(np.float32)
    return float(np.median(np.abs(inner - cv2.blur(inner, (9, 9)))))


def is_hidden(image, box=BLUE_BOX):
    return detail(image, box) < 1


def is_sharp(image, box):
    return detail(image, box) > 2
