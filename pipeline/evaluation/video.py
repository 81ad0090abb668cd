"""Tracks a recording in this process, and scores the tracks and the counts against its labels."""

import collections
import contextlib
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from tracklane.engines.boxes import Floats
from tracklane.engines.bundle import Bundle
from tracklane.engines.errors import UserError
from tracklane.engines.manifest import Manifest, plain_label
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.messages import EventMessage, FrameMessage
from tracklane.pipeline.domain.redaction import redact
from tracklane.pipeline.domain.tuning import named_classes
from tracklane.pipeline.evaluation import fit
from tracklane.pipeline.evaluation.classes import labelled_classes
from tracklane.pipeline.evaluation.counts import CountComparison, compare_counts, count_labels, without_masked
from tracklane.pipeline.evaluation.ground_truth import PERSON, GroundTruth, read_ground_truth
from tracklane.pipeline.evaluation.metrics import TrackingScores, lie_on_labels, score_tracks
from tracklane.pipeline.in_process.pipeline import track_camera
from tracklane.pipeline.outputs.source_frames import SAME_FRAME_SECONDS, mot_rows, source_frames

log = logging.getLogger(__name__)

_MIN_SHARE_ON_LABELS = 0.05
"""If fewer of the tracked boxes than this match a label, the labels are probably of something else."""


class VideoScores(TrackingScores):
    """The result of `tracklane eval --video`."""

    model: str
    classes: list[str]
    """The classes that were tracked. Empty for all."""
    frames: int
    """How many frames were scored."""
    counts: list[CountComparison]
    labelled_count: int
    """The sum of the labels' counts."""
    count_errors: int
    """The sum of the sizes of the counts' errors, so that one too many does not make up for one too few."""


class _Run(NamedTuple):
    """What the pipeline found in the frames that are labelled."""

    frames: list[int]
    """Their numbers in the source, from 1."""
    tracks: Floats
    """(N, 7): MOTChallenge rows."""
    classes: NDArray[np.str_]
    """(N,): the label of each row."""
    events: list[EventMessage]


class _Video:
    """A recording and its labels, checked against each other as far as can be before a model is loaded."""

    def __init__(self, camera: Camera, labels: Path) -> None:
        wanted = [plain_label(name) for name in camera.options.classes or [PERSON]]
        truth = read_ground_truth(labels, of_people=PERSON in wanted)
        if not truth.scored.any():
            raise UserError(f"No box in {labels} is scored: each has 0 in its seventh column.")
        frames = source_frames(camera)
        if not (first := next(frames, None)):
            raise UserError(f"Cannot read {redact(camera.source)}: it holds no frames.")
        self.size, self.display_size = first.size, first.display_size
        self._labels = labels
        with _explaining_misfit(labels):
            truth = fit.in_source_pixels(truth, self.size, self.display_size)
        self.truth = without_masked(truth, camera, self.size)
        self.times: Floats = np.zeros(0)
        """When each frame is shown, in seconds. Empty until they are known."""
        self.labelled_frames = range(1, fit.frames_to_read(truth) + 2)
        """Until the times are known, all the frames that may be labelled."""
        # Headers often misstate the length, so it is counted: here, unless tracking will see every frame.
        if camera.options.max_fps or not fit.reach_end(truth, camera.expected_frames or 0):
            later = itertools.islice(frames, fit.frames_to_read(truth))
            self.set_times([first.pts, *(frame.pts for frame in later)])
        if not self.truth.scored.any():
            raise UserError(f"Every box in {labels} is in a region of --ignore.")

    def set_times(self, times: Sequence[float]) -> None:
        """Takes the times of the video's frames, and works out which of those are labelled."""
        with _explaining_misfit(self._labels):
            fit.check_length(self.truth, len(times))
        self.times = np.array(times)
        self.labelled_frames = fit.labelled_frames(self.truth, len(times))

    def number_of(self, message: FrameMessage) -> int:
        """Returns the number of a message's frame in the source, from 1. `max_fps` may skip some."""
        if not len(self.times):
            return message.frame + 1
        return int(self.times.searchsorted(message.pts - SAME_FRAME_SECONDS)) + 1


def evaluate_video(
    camera: Camera, labels: Path, load_model: Callable[[], Bundle], backend: str, device: int | None
) -> VideoScores:
    """Scores a recording against the MOTChallenge text in `labels`.

    If the camera names no classes, those of the labels are tracked.
    """
    video = _Video(camera, labels)
    bundle = load_model()
    manifest = bundle.manifest
    manifest.resolve_classes(named_classes(camera.options, camera.shapes))
    known = [plain_label(name) for name in manifest.labels if name]
    truth = video.truth.in_words_of(known)

    def track(classes: Sequence[str]) -> _Run:
        options = msgspec.structs.replace(camera.options, classes=tuple(classes) or None)
        return _track(video, msgspec.structs.replace(camera, options=options), bundle, backend, device)

    classes = manifest.resolve_classes(camera.options.classes or ())
    if classes:
        truth = truth.without_classes(set(known) - set(map(plain_label, classes)), known)
        if not truth.scored.any():
            names = ", ".join(map(repr, sorted(video.truth.class_names)))
            raise UserError(f"{labels} has none of the classes in --classes. It has: {names}.")
    elif len(known) > 1:
        classes = _choose_classes(truth, manifest, known, track)
    run = track(classes)
    counts = _compare_counts(video, camera, _with_names(truth, known, run), run)
    truth = truth[np.isin(truth.rows[:, 0], run.frames)]
    if len(run.tracks) and lie_on_labels(truth, run.tracks).mean() < _MIN_SHARE_ON_LABELS:
        log.warning(
            "Hardly any track lies on a label. The labels may be of another video, size or class, "
            "or their boxes may not be left, top, width and height."
        )
    return VideoScores(
        **msgspec.structs.asdict(score_tracks((truth, run.tracks))),
        model=manifest.name,
        classes=list(classes),
        frames=len(run.frames),
        counts=counts,
        labelled_count=sum(each.labelled for each in counts),
        count_errors=sum(abs(each.error) for each in counts),
    )


def _track(video: _Video, camera: Camera, bundle: Bundle, backend: str, device: int | None) -> _Run:
    """Runs the pipeline up to the last labelled frame. Events count from the first labelled frame on."""
    times: dict[int, float] = {}
    classes: list[str] = []
    events: list[tuple[int, EventMessage]] = []

    def numbered_messages() -> Iterator[tuple[int, FrameMessage]]:
        with contextlib.closing(track_camera(camera, bundle, backend, device)) as tracked:
            for message, frame_events, _ in tracked:
                number = video.number_of(message)
                if number >= video.labelled_frames.stop:
                    return
                times[number] = message.pts
                events.extend((number, event) for event in frame_events)
                classes.extend(item.label for item in message.objects if item.id is not None)
                yield number, message

    tracks = mot_rows(numbered_messages())
    if not len(video.times):
        video.set_times(list(times.values()))
    labelled = video.labelled_frames
    if not (frames := [number for number in times if number in labelled]):
        raise UserError("--max-fps leaves out every frame that is labelled.")
    kept = np.isin(tracks[:, 0], frames)
    counted = [event for number, event in events if labelled.start <= number < labelled.stop]
    return _Run(frames, tracks[kept], np.array(classes, np.str_)[kept], counted)


def _choose_classes(
    truth: GroundTruth, manifest: Manifest, known: Sequence[str], track: Callable[[Sequence[str]], _Run]
) -> tuple[str, ...]:
    """Returns the model's classes that the labels name, and for other labels those that are found on them."""
    chosen = truth.class_names.intersection(known)
    if chosen != truth.class_names:
        log.info("Tracking every class first, to see which are labelled. --classes saves this step.")
        run = track(())
        unnamed = replace(truth, scored=truth.scored & ~np.isin(truth.names, known))
        # Tracks on the named labels say nothing about the others, for or against.
        others = ~lie_on_labels(replace(truth, scored=truth.scored & ~unnamed.scored), run.tracks)
        chosen |= set(map(plain_label, labelled_classes(unnamed, run.tracks[others], run.classes[others])))
    return manifest.resolve_classes(sorted(chosen))


def _with_names(truth: GroundTruth, known: Sequence[str], run: _Run) -> GroundTruth:
    """Gives the labels whose class is not `known` the one most often tracked, for lines that have classes."""
    usual = next((name for name, _ in collections.Counter(run.classes.tolist()).most_common(1)), known[0])
    return replace(truth, names=np.where(np.isin(truth.names, known), truth.names, usual))


def _compare_counts(video: _Video, camera: Camera, truth: GroundTruth, run: _Run) -> list[CountComparison]:
    height, width = video.display_size
    labelled = count_labels(truth, camera, video.size, width / height, video.times, video.labelled_frames)
    return compare_counts(camera.all_shapes, labelled, run.events)


@contextlib.contextmanager
def _explaining_misfit(labels: Path) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"The labels in {labels} do not fit the video: {error}.") from None
