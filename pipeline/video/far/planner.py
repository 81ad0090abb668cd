"""Decides which parts of a camera's picture the detector is shown enlarged, beside the whole view."""

import math
from collections import deque

import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from tracklane.engines.boxes import shared_area
from tracklane.engines.crops import far_height
from tracklane.engines.manifest import Box, InputSpec, Placement, Size
from tracklane.pipeline.domain.far import FarState
from tracklane.pipeline.video.far.blobs import Blob, Grey, compare, find_blobs, is_everywhere
from tracklane.pipeline.video.far.layout import CropLayout
from tracklane.pipeline.video.far.memory import SpotMemory
from tracklane.pipeline.video.far.spotter import Spotter
from tracklane.pipeline.video.far.travel import Thumbnail
from tracklane.pipeline.video.frames import Frame

_MIN_SHRINK = 1.9
"""A picture that is shrunk less than this for the model has too little left for a crop to show."""
_MAX_ENLARGEMENT = 2.0
"""How far a crop may be enlarged beyond the source's own pixels."""
_THUMBNAIL_PIXELS = 960 * 540
_HISTORY = 8
"""How many thumbnails a mover is traced through."""
_MIN_SOURCE_PIXELS = 20
"""No model finds an object that is less high than this in the source."""
_NEAR_MARGIN = 0.15
"""Change within this share of a near object's height from it is a part of it, or its shadow."""
_NEAR_LOOKS = 6
"""For how many looks that still holds where a near object was, which may have stopped there."""
_MAX_UPHEAVAL_SECONDS = 1.0
"""When all of the picture changes for longer, the camera has moved, and its spots are void."""
_PATIENT_LOOKS = 9
"""After so many looks that found only near objects, looks may be fewer."""


class CropPlanner:
    """Watches one camera for far objects, and keeps crops over them. Only the video decides."""

    def __init__(self, state: FarState | None = None) -> None:
        """`state` is that of an earlier planner, from which this one goes on."""
        state = state or FarState()
        self.crops = state.crops
        """The parts of the upright picture to enlarge, as fractions of it."""
        self.moving = False
        """Whether something moved in the crops at the last look."""
        self.still = False
        """Whether nothing of an object's size had changed at the last look."""
        self._memory = SpotMemory(state.spots)
        self._spotter = Spotter(state)
        self._near: deque[list[Blob]] = deque(maxlen=_NEAR_LOOKS)
        self._upheaval_seconds = 0.0
        self._fruitless_looks = 0
        self._history: deque[Thumbnail] = deque(maxlen=_HISTORY)
        self._scaler = VideoReformatter()

    @property
    def busy_crops(self) -> tuple[Box, ...]:
        """The crops, or none while all that is in them rests."""
        return self.crops if self._memory.is_active else ()

    @property
    def only_near(self) -> bool:
        """Whether the picture has kept changing for a while, and shown nothing far."""
        return self._fruitless_looks >= _PATIENT_LOOKS

    def save(self) -> FarState:
        return FarState(
            self.crops, tuple(self._memory.spots), self._spotter.trials_used, self._spotter.restless.cells()
        )

    def preview(self, first: Frame, later: Frame, model_input: InputSpec | None) -> None:
        """Finds what moves between a video's first frame and a later one, before `look` gets the first."""
        self.look(first, model_input)
        self.look(later, model_input)
        self._history.clear()

    def look(self, frame: Frame, model_input: InputSpec | None) -> None:
        """Brings the crops up to date, a few times a second. Without a `model_input`, there are none."""
        self.moving = self.still = False
        placement = model_input.place(frame.display_size) if model_input else None
        # This goes by the decoded pixels, which a GPU has already scaled down.
        pixels = frame.image.width * frame.image.height
        shrink = math.sqrt(pixels / math.prod(placement.content)) if placement else 0.0
        if not placement or shrink < _MIN_SHRINK:
            self.crops = ()
            self._forget()
            return
        grey = self._thumbnail(frame)
        if self._history and self._history[-1].grey.shape != grey.shape:
            self._forget()
        self._history.append(Thumbnail(frame.pts, grey))
        if len(self._history) == 1:
            self._memory.start(grey)
        else:
            min_height = _MIN_SOURCE_PIXELS * math.sqrt(grey.size / pixels)
            max_height = far_height(placement.content) * math.sqrt(grey.size / math.prod(placement.content))
            self._follow(min_height, max_height)
            is_fruitless = any(self._near) and not (self._memory.spots or self._upheaval_seconds)
            self._fruitless_looks = self._fruitless_looks + 1 if is_fruitless else 0
        self._lay_out(placement, frame.display_size, shrink)

    def _forget(self) -> None:
        self._memory.clear()
        self._history.clear()
        self._near.clear()

    def _thumbnail(self, frame: Frame) -> Grey:
        scale = min(1.0, math.sqrt(_THUMBNAIL_PIXELS / math.prod(frame.display_size)))
        size = Size(*(max(2, round(side * scale)) for side in frame.display_size))
        return np.asarray(cv2.GaussianBlur(frame.scaled(self._scaler, size, "gray"), (3, 3), 0))

    def _follow(self, min_height: float, max_height: float) -> None:
        """Updates the spots from the newest thumbnail, in which far objects have heights in this range."""
        earlier, (pts, grey) = self._history[-2], self._history[-1]
        seconds = pts - earlier.pts
        change = compare(grey, earlier.grey)
        if is_everywhere(change, grey):
            self._upheaval_seconds += seconds
            if self._upheaval_seconds > _MAX_UPHEAVAL_SECONDS:
                self._memory.clear()
            return
        self._upheaval_seconds = 0.0
        far, near = find_blobs(change, min_height, max_height)
        self.still = not (far or near)
        self._near.append(near)
        self._memory.age(seconds)
        new = self._spotter.spot(
            self._clear_of_near(far), change, self._history, self._memory.spots, any(self._near)
        )
        self._memory.update(grey, change, new, seconds)
        self.moving = bool(new) or self._memory.has_change(change)

    def _clear_of_near(self, blobs: list[Blob]) -> list[Blob]:
        near = np.reshape([blob for look in self._near for blob in look], (-1, 5))
        zones = near[:, :4] + _NEAR_MARGIN * near[:, 4:] * np.array([-1, -1, 1, 1])
        return [blob for blob in blobs if not shared_area(np.array(blob[:4], float), zones).any()]

    def _lay_out(self, placement: Placement, display: Size, shrink: float) -> None:
        if not (spots := self._memory.spots):
            self.crops = ()
            return
        # A model may stretch the whole view, but it gets crops in their true shape.
        height, width = np.multiply(display, math.sqrt(math.prod(placement.content) / math.prod(display)))
        sides = width, height, width, height
        boxes = np.array([spot.box for spot in spots]) * sides
        heights = np.array([spot.object_height for spot in spots]) * height
        layout = CropLayout(placement.size, (width, height), max_zoom=shrink * _MAX_ENLARGEMENT)
        crops = layout.cover(boxes, heights, np.reshape(self.crops, (-1, 4)) * sides)
        self.crops = tuple(map(tuple, (crops / sides).round(9).tolist()))
