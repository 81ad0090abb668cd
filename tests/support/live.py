"""Reading a live source as a camera's thread does."""

import threading
from itertools import islice

from tracklane.pipeline.domain.cameras import Camera, CameraOptions
from tracklane.pipeline.video.frames import Frame
from tracklane.pipeline.video.live import LiveStream
from tracklane.pipeline.video.receiver import Receiver


def receiver_of(source, place=None, name="door", stop=None, **options):
    camera = Camera(name=name, source=str(source), live=True, options=CameraOptions(**options))
    return Receiver(camera, stop or threading.Event(), place)


def watch(source, place=None, **settings):
    return LiveStream(receiver_of(source, place, **settings))


def frames_of(items, count):
    return list(islice((item for item in items if isinstance(item, Frame)), count))


def until_error(items):
    """The frames up to the first error, and that."""
    for item in items:
        yield item
        if not isinstance(item, Frame):
            return


def first_error(items):
    return str(next(item for item in items if not isinstance(item, Frame)))
