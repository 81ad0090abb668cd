"""What `tracklane.track` yields for each frame."""

import functools
import weakref
from collections import deque
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from tracklane.api.attribute_columns import attribute_columns
from tracklane.pipeline.domain.cameras import Anchor
from tracklane.pipeline.domain.messages import EventMessage, FrameMessage, TrackedObject
from tracklane.pipeline.domain.shapes import Shapes
from tracklane.pipeline.outputs.canvas import RgbCanvas
from tracklane.pipeline.outputs.drawing import Annotator, Captions, CountCaptions
from tracklane.pipeline.video.frames import Frame

if TYPE_CHECKING:
    import supervision

_RECENT_IMAGES = 4


class Result:
    """One frame's tracked objects and events, with its picture on demand."""

    def __init__(
        self,
        message: FrameMessage,
        events: list[EventMessage],
        get_frame: Callable[[], Frame],
        annotate: Callable[[NDArray[np.uint8]], None],
        recent_images: deque[NDArray[np.uint8]],
        attribute_names: Collection[str] = (),
    ) -> None:
        self.message = message
        """The frame's message, as `tracklane run` would publish it."""
        self.events = events
        """What happened at this frame, such as line crossings and tracks that started or ended."""
        self.objects: list[TrackedObject] = message.objects
        self.frame = message.frame
        """The frame's number, counted from 0."""
        self.time = message.time
        """When the frame was taken, in Unix seconds."""
        self.pts = message.pts
        """Seconds into the stream."""
        self.camera = message.camera
        self.width, self.height = message.width, message.height
        self._get_frame, self._annotate = get_frame, annotate
        # Only the camera's last few images are kept alive, or a list of results would fill the memory.
        self._image: weakref.ref[NDArray[np.uint8]] | None = None
        self._recent_images = recent_images
        self._attribute_names = attribute_names

    def __repr__(self) -> str:
        return f"Result(frame={self.frame}, pts={self.pts}, objects={self.objects}, events={self.events})"

    @property
    def image(self) -> NDArray[np.uint8]:
        """The upright picture as a (height, width, 3) RGB array, in the pixels that the boxes are in.

        It is converted when it is first used.
        """
        image = self._image() if self._image else None
        if image is None:
            image = self._convert("rgb24")
            self._image = weakref.ref(image)
            self._recent_images.append(image)
        return image

    def plot(self) -> NDArray[np.uint8]:
        """Returns a new RGB picture with the boxes, lines, zones and counts drawn in.

        It has the shape of `image`, unless the video is squeezed: it is then stretched to its true shape.
        """
        picture = self._convert("rgb24", square_pixels=True)
        self._annotate(picture)
        return picture

    def to_supervision(self) -> "supervision.Detections":
        """Returns the objects as `supervision.Detections`. One without an ID has the `tracker_id` -1.

        Its `data` has `class_name`, and `position` and `speed`, which are NaN where they are not known. Each
        attribute adds `NAME_value` and `NAME_score`, which are "" and NaN where it is not known.
        """
        import supervision  # noqa: PLC0415  (It is optional, and needed only here.)

        objects = self.objects
        detections = supervision.Detections(
            xyxy=np.array([each.box for each in objects], np.float32).reshape(-1, 4),
            confidence=np.array([each.score for each in objects], np.float32),
            class_id=np.array([each.class_id for each in objects], int),
            tracker_id=np.array([-1 if each.id is None else each.id for each in objects], int),
            data={
                "class_name": np.array([each.label for each in objects], str),
                "position": np.array([each.position or (None, None) for each in objects], float).reshape(
                    -1, 2
                ),
                "speed": np.array([each.speed for each in objects], float),
            },
        )
        columns = attribute_columns([each.attributes for each in objects], self._attribute_names)
        for (value_name, values), (score_name, scores) in columns:
            detections[value_name] = np.array([value or "" for value in values], str)
            detections[score_name] = np.array(scores, float)
        return detections

    def _convert(self, pixel_format: str, square_pixels: bool = False) -> NDArray[np.uint8]:
        frame = self._get_frame()
        picture = frame.scaled(
            VideoReformatter(), frame.display_size if square_pixels else frame.size, pixel_format
        )
        # Where nothing had to be converted, the array is a view of the decoder's own frame.
        return picture.copy() if frame.image.format.name == pixel_format else picture


class ResultFactory:
    """Makes one camera's results in order, keeping the totals and the trails that `Result.plot` draws."""

    def __init__(
        self, shapes: Shapes, anchor: Anchor | None = None, attribute_names: Collection[str] = ()
    ) -> None:
        self._shapes, self._anchor, self._attribute_names = shapes, anchor, attribute_names
        self._recent_images = deque[NDArray[np.uint8]](maxlen=_RECENT_IMAGES)
        self._counts = CountCaptions(shapes)
        self._captions = self._counts.captions()
        self._annotator, self._annotated_frame = Annotator(shapes, anchor), -1

    def make(
        self, message: FrameMessage, events: list[EventMessage], get_frame: Callable[[], Frame]
    ) -> Result:
        if events:
            self._counts.add(events)
            self._captions = self._counts.captions()
        annotate = functools.partial(self._annotate, message, self._captions)
        return Result(message, events, get_frame, annotate, self._recent_images, self._attribute_names)

    def _annotate(self, message: FrameMessage, captions: Captions, picture: NDArray[np.uint8]) -> None:
        if message.frame < self._annotated_frame:  # The trails are of later frames.
            self._annotator = Annotator(self._shapes, self._anchor)
        self._annotated_frame = message.frame
        self._annotator.paint(RgbCanvas(picture), message, captions)
