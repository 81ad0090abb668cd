"""Reads a live source in the way that a decoder's camera thread does."""

import threading
from itertools import islice

from tracklane.pipeline.domain.cameras import Camera, CameraOptions
from tracklane.pipeline.video.frames import Frame
from tracklane.pipeline.video.live import LiveStream
from tracklane.pipeline.video.receiver import Receiver


def receiver_of(source, place=None, name="door", stop=None, **options):
    """A `Receiver` for a live camera with this source and these camera options."""
    camera = Camera(name=name, source=str(source), live=True, options=CameraOptions(**options))
    return Receiver(camera, stop or threading.Event(), place)


def watch(source, place=None, **settings):
    """The frames and errors of a live source, as an endless stream."""
    return LiveStream(receiver_of(source, place, **settings))


def frames_of(items, count):
    """The next `count` frames of a stream, skipping its errors."""
    return list(islice((item for item in items if isinstance(item, Frame)), count))


def until_error(items):
    """Yields a stream's frames up to its first error, and then that error."""
    for item in items:
        yield item
        if not isinstance(item, Frame):
            return


def first_error(items):
    """The text of a stream's first error."""
    return str(next(item for item in items if not isinstance(item, Frame)))
