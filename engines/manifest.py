"""The manifest, in which a bundle describes its model: labels, input sizes, thresholds and origin."""

import math
from collections.abc import Iterable
from typing import Literal, NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from tracklane.engines.errors import UserError, suggestion

BUNDLE_FORMAT = 2
"""Format 2 adds classifiers and embedders. A detector is still written in format 1."""
MOTION = "motion"
"""The name of the model that has no network, and finds whatever moves. See `engines.motion`."""
MIN_SIDE, MAX_SIDE = 32, 4096
"""The bounds of a model's input height and width, in pixels."""
MAX_PIXELS = 70_000_000
"""The most pixels that a video frame may have, which is twice 8K."""

Box = tuple[float, float, float, float]
"""Left, top, right and bottom."""
Task = Literal["detector", "classifier", "embedder"]
"""What a model does. A detector is shown whole pictures, and the others are shown crops of one object."""
_TASK_WORDS: dict[Task, str] = {
    "detector": "a detector, which finds objects in whole pictures",
    "classifier": "a classifier, which gives a label to a crop of one object",
    "embedder": "an embedder, which describes the look of a crop of one object",
}


class Size(NamedTuple):
    """A picture's size in pixels, height first."""

    height: int
    width: int

    def __str__(self) -> str:
        return f"{self.height}x{self.width}"

    def turned(self, quarter_turns: int) -> "Size":
        """Returns the size after rotating the picture by this many quarter turns."""
        return Size(self.width, self.height) if quarter_turns % 2 else self


class Placement(NamedTuple):
    """How a picture enters a model: it is scaled to `content`, at the top left of an input of `size`."""

    size: Size
    content: Size


class InputSpec(Struct, frozen=True):
    """The input sizes that a model runs at, and how a picture is fitted into them."""

    fit: Literal["letterbox", "stretch"]
    """Letterboxing keeps a picture's aspect ratio and pads it. Stretching fills the input."""
    sizes: tuple[Size, ...]
    """The input sizes (buckets) that pictures of all shapes share, so that few engines are compiled."""
    padding: int = 0
    """The grey level right of and below a letterboxed picture."""
    step: int | None = None
    """The graph also takes other sizes whose sides are multiples of this. None if it takes no others."""
    largest: Size | None = None
    """The largest size that the graph takes, if it has a limit of its own."""
    batched: bool = True
    """Whether the graph takes several pictures at once."""

    def with_size(self, size: Size) -> "InputSpec":
        """Returns a copy whose only size is `size`. Raises `UserError` if the graph does not take it."""
        largest = self.largest or Size(MAX_SIDE, MAX_SIDE)
        if size not in self.sizes:
            if not self.step:
                raise UserError(f"This model's graph takes only {self.sizes[0]}. Export it again for {size}.")
            if any(
                side % self.step or not MIN_SIDE <= side <= limit
                for side, limit in zip(size, largest, strict=True)
            ):
                rule = f"multiples of {self.step} " if self.step > 1 else ""
                raise UserError(
                    f"This model takes sides that are {rule}from {MIN_SIDE} up to {largest}, not {size}."
                )
        return replace(self, sizes=(size,))

    def place(self, picture: Size) -> Placement:
        """Chooses the input size for a picture, and the size to scale the picture to."""
        if self.fit == "stretch":
            aspect = picture.width / picture.height
            nearest = min(self.sizes, key=lambda size: abs(math.log(size.width / size.height / aspect)))
            return Placement(nearest, nearest)

        def scale(size: Size) -> float:
            return min(size.height / picture.height, size.width / picture.width)

        # The least padding among the buckets that show the picture largest.
        best = max(self.sizes, key=lambda size: (scale(size), -size.height * size.width))
        return Placement(best, Size(*(max(1, round(side * scale(best))) for side in picture)))


class Framing(Struct, frozen=True):
    """Which part of a crop a classifier is shown, and how that is scaled, as the model's makers do it."""

    centre: float = 1.0
    """The share of the height and of the width that is kept, around the centre."""
    keeps_aspect: bool = False
    """Whether the longer side is first cut to the input's aspect ratio, so that nothing is stretched."""
    bicubic: bool = False
    """Whether the interpolation is bicubic, and not bilinear."""
    rounds_down: bool = False
    """Whether a margin that ends in half a pixel is rounded down, as by transformers, and not to even."""


class Thresholds(Struct, frozen=True):
    """A model's score thresholds. Scores mean different things in each model, so each has its own."""

    weak: float
    """The lowest score that is kept. Such a detection can keep a track alive."""
    confident: float
    """The lowest score that is reported. Such a detection becomes a track when it is seen again."""
    certain: float
    """The lowest score at which a detection becomes a track at once."""
    nms_iou: float = field(name="overlap")
    """The IoU above which the weaker of two boxes of one class is suppressed."""


class Scoring(Struct, frozen=True, forbid_unknown_fields=True):
    """The settings with which a model's AP is measured.

    AP rewards every guess, so they are far laxer than the thresholds that tracking uses.
    """

    min_score: float = field(name="least")
    """The lowest score that is kept."""
    nms_iou: float = field(name="overlap")
    """The IoU threshold of non-maximum suppression."""
    max_detections: int = field(name="most")
    """The most detections that are kept in one picture."""


class Build(Struct, frozen=True, kw_only=True):
    """What `tracklane build` compiled into the bundle."""

    backend: str
    precision: str | None
    """None leaves the choice to the machine that runs the bundle."""
    target: str = ""
    """The library version and GPU that the engines are tied to, if any."""
    checked: bool = True
    """Whether the engines could be checked where they were built. If not, their first load checks them."""


class Teacher(Struct, frozen=True, omit_defaults=True):
    """The model that labelled a student's footage. The student's bundle holds a copy of it."""

    digest: str
    """The `Bundle.digest` of the teacher."""
    agreement: float
    """How well the student agreed with the teacher on the held-out footage, from 0 to 1."""
    sees_only_motion: bool = False
    """Whether the teacher is the `motion` model, which misses objects that the student rightly sees."""


class Manifest(Struct, frozen=True, kw_only=True):
    """The content of a bundle's `manifest.json`."""

    format: int = 1
    name: str
    origin: str
    """Where the model came from, such as a file's name or a Hugging Face name."""
    importer: str
    """The name of the importer that wrote the bundle, and that can load it in torch."""
    task: Task = "detector"
    labels: tuple[str, ...]
    """The class names, by class index. An empty label marks an index that is not in use."""
    input: InputSpec
    framing: Framing | None = None
    """None shows a classifier or an embedder the whole crop, fitted as `input` says."""
    thresholds: Thresholds
    repeats_boxes: bool = True
    """Whether the model gives duplicate boxes, so that its published accuracy relies on NMS."""
    scoring: Scoring | None = None
    """The settings with which the model's authors measure its AP, where they are known."""
    proposes: bool = False
    """Whether the model is two-stage, computing region proposals between layers. bf16 is too coarse for
    it."""
    build: Build | None = None
    teacher: Teacher | None = None
    checksums: dict[str, str] = {}
    """The SHA-256 of every other file, by its path within the bundle."""

    @property
    def is_motion(self) -> bool:
        """Whether this is the `motion` model, which runs in a camera's decoder and not on a back end."""
        return self.importer == MOTION

    def require_network(self, reason: str) -> None:
        """Raises `UserError` for the `motion` model. `reason` completes "it has no network, so"."""
        if self.is_motion:
            raise UserError(
                f"The model {MOTION} compares the frames of a video and has no network, so {reason}."
            )

    def require_task(self, task: Task | None) -> None:
        """Raises `UserError` unless the model has this task. None stands for any."""
        check_task(f"The model {self.name}", self.task, task)

    def build_for(self, backend: str) -> Build | None:
        """Returns what was built, if it was built for this back end."""
        return self.build if self.build and self.build.backend == backend else None

    def resolve_classes(self, wanted: Iterable[str]) -> tuple[str, ...]:
        """Returns the model's own spelling of each wanted class, matched as by `plain_label`.

        Raises `UserError` for a class that the model does not have.
        """
        known = {plain_label(label): label for label in self.labels if label}
        resolved = []
        for name in wanted:
            if plain_label(name) not in known:
                hint = suggestion(name, known.values()) or f" It knows: {', '.join(known.values())}."
                if self.is_motion:
                    hint = f" It calls whatever moves {self.labels[0]!r}, so give it no classes."
                raise UserError(f"The model {self.name} has no class {name!r}.{hint}")
            resolved.append(known[plain_label(name)])
        return tuple(resolved)


def crop_manifest(
    task: Task,
    *,
    name: str,
    origin: str,
    size: Size,
    labels: Iterable[str] = (),
    importer: str = "trained",
    framing: Framing | None = None,
    batched: bool = True,
) -> Manifest:
    """Returns the manifest of a classifier, or of an embedder, which has no labels."""
    return Manifest(
        format=BUNDLE_FORMAT,
        name=name,
        origin=origin,
        importer=importer,
        task=task,
        labels=tuple(labels),
        input=InputSpec("stretch", (size,), batched=batched),
        framing=framing,
        thresholds=Thresholds(weak=0, confident=0, certain=0, nms_iou=1),  # Only detectors use them.
        repeats_boxes=False,
    )


def check_task(subject: str, found: Task, wanted: Task | None) -> None:
    """Raises `UserError` unless a model has the `wanted` task, if any. `subject` starts the message."""
    if wanted not in (None, found):
        raise UserError(f"{subject} is {_TASK_WORDS[found]}. This needs {_TASK_WORDS[wanted]}.")


def plain_label(label: str) -> str:
    """Normalises a class name for comparison: letter case and `_` for a space do not matter."""
    return label.strip().casefold().replace("_", " ")
