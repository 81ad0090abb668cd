"""Gives back the earlier frames of a recording, without keeping them all in memory."""

import functools
import threading
from collections import deque
from collections.abc import Callable, Iterator

from tracklane.engines.errors import UserError
from tracklane.engines.manifest import InputSpec
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.redaction import redact
from tracklane.pipeline.domain.sources import expand
from tracklane.pipeline.domain.status import Keyframe
from tracklane.pipeline.outputs.source_frames import DECODE_THREADS, SAME_FRAME_SECONDS
from tracklane.pipeline.video.frames import Frame
from tracklane.pipeline.video.recording import Recording

_RECENT_FRAMES = 4
_MAX_SKIPPED_SECONDS = 5.0
"""If the wanted frame's keyframe is further ahead than this, reopening there is faster than decoding on."""


class FrameCache:
    """Keeps a recording's last few frames, and decodes any other when it is asked for.

    Asking for frames in order costs one more pass over the recording. Safe to use from several threads.
    """

    def __init__(self, camera: Camera, model_input: InputSpec) -> None:
        """`model_input` must be the detector's input size with which the recording was first decoded.

        It decides whether deblocking is skipped, so another would not give the same pixels again.
        """
        self._camera = camera
        self._model_input: InputSpec | None = model_input
        self._recent: deque[Frame] = deque(maxlen=_RECENT_FRAMES)
        self._keyframe: Keyframe | None = None
        self._lock = threading.Lock()
        self._replay: Iterator[Frame] = iter(())
        self._replayed: Frame | None = None

    def add(self, frame: Frame) -> Callable[[], Frame]:
        """Takes the camera's next frame, and returns a function that gives it back."""
        if self._camera.live:  # It cannot be decoded again, so the function holds on to it.
            return lambda: frame
        if frame.decoded.rough:
            self._model_input = None  # Without it, frames are decoded again with their loop filters.
        elif not frame.decoded.repeated:  # That carries an earlier frame's picture.
            self._recent.append(frame)
        self._keyframe = frame.keyframe or self._keyframe
        return functools.partial(self._get, frame.pts, self._keyframe)

    def _get(self, pts: float, keyframe: Keyframe | None) -> Frame:
        for frame in tuple(self._recent):
            if frame.pts == pts and (whole := frame.with_own_image()):
                return whole
        with self._lock:
            return self._decode_again(pts, keyframe)

    def _decode_again(self, pts: float, keyframe: Keyframe | None) -> Frame:
        """Decodes the frame at `pts` again, continuing from the last such frame or else from `keyframe`."""
        camera, frame = self._camera, self._replayed
        earliest = (keyframe.pts if keyframe else 0.0) - _MAX_SKIPPED_SECONDS
        if not frame or not earliest <= frame.pts <= pts + SAME_FRAME_SECONDS:
            recording = Recording(
                expand(camera.source),
                DECODE_THREADS,
                model_input=self._model_input,
                start=keyframe,
                fps=camera.options.fps,
                aspect=camera.options.aspect,
            )
            self._replay = iter(recording)
            frame = next(self._replay, None)
        while frame and frame.pts < pts - SAME_FRAME_SECONDS:
            frame = next(self._replay, None)
        self._replayed = frame
        if not frame or frame.pts > pts + SAME_FRAME_SECONDS:
            raise UserError(f"{redact(camera.source)} has changed, and holds no frame at {pts:.3f} s.")
        return frame
