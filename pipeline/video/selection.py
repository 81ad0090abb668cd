"""Goes through a recording, measuring each frame's motion and choosing the frames to detect."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from tracklane.engines.manifest import Box, InputSpec
from tracklane.pipeline.domain.cameras import Camera, CameraOptions
from tracklane.pipeline.domain.motion import MotionField
from tracklane.pipeline.domain.sources import expand
from tracklane.pipeline.domain.status import ResumePoint
from tracklane.pipeline.domain.stillness import StillDecoding
from tracklane.pipeline.video.clips import warn_of_assumed_rate
from tracklane.pipeline.video.frames import Frame
from tracklane.pipeline.video.motion import MotionMeter
from tracklane.pipeline.video.nvdec import Nvdec
from tracklane.pipeline.video.pace import Demand
from tracklane.pipeline.video.recording import Recording
from tracklane.pipeline.video.schedule import DetectionSchedule
from tracklane.pipeline.video.still.scene import StillScene
from tracklane.pipeline.video.timeline import FrameRateLimiter

MAX_DECODING_THREADS = 4
"""The most threads that decode one recording."""
RESUME_POINT_FRAMES = 1000
"""A resume point is made at the first keyframe after this many frames."""
_REPEAT_WEIGHT = 0.1
"""What a frame that is not decoded counts for among those, since it is that much quicker to do again."""


class SelectedFrame(NamedTuple):
    """A recording's frame that `max_fps` has let through."""

    number: int
    frame: Frame
    motion: MotionField | None
    detect: bool
    """Whether the detector is to run on this frame."""
    resume_point: ResumePoint | None
    crops: tuple[Box, ...]
    """The parts of the frame that the detector is also to see enlarged."""
    still_decoding: StillDecoding


def scene_for(options: CameraOptions, nvdec: Nvdec | None) -> StillScene | None:
    """Returns the judge of a camera's stillness, or None if it is to be detected whatever it shows.

    A GPU decodes every frame, since that costs the CPU less than starting its decoder again.
    """
    return StillScene(may_skip=not nvdec) if (options.detect_every or "auto") == "auto" else None


def open_recording(
    camera: Camera,
    threads: int,
    model_input: InputSpec,
    nvdec: Nvdec | None = None,
    start: ResumePoint | None = None,
) -> Recording:
    """Opens a camera's recording, and warns if its frame rate has to be assumed."""
    keyframe = start.keyframe if start else None
    recording = Recording(
        expand(camera.source),
        threads,
        model_input,
        nvdec,
        keyframe,
        camera.options.fps,
        aspect=camera.options.aspect,
        scene=scene_for(camera.options, nvdec),
        # With either setting, the frames to detect might all be among those that are skipped.
        thin=(camera.options.detect_every or "auto") == "auto" and not camera.options.max_fps,
    )
    if recording.rate_is_assumed:
        warn_of_assumed_rate(camera.name)
    return recording


def time_of(camera: Camera, frame: Frame) -> float:
    """Returns the Unix time of a recording's frame. Without a start time, it starts when it was added."""
    return camera.origin + frame.pts


def select_frames(
    recording: Iterable[Frame],
    options: CameraOptions,
    start: ResumePoint | None = None,
    crop_input: Callable[[], InputSpec | None] = lambda: None,
    deadline: Callable[[], float] = lambda: math.inf,
    scene: StillScene | None = None,
    demand: Callable[[], Demand] = Demand,
) -> Iterator[SelectedFrame]:
    """Yields a recording's frames. Timing has no say in which are detected, so every run chooses the same.

    At each resume point, all state that the point does not hold is dropped. Starting from a resume point
    therefore gives the same frames as playing up to it and on.

    `crop_input`, `deadline` and `demand` are as for `DetectionSchedule`. `scene` is the recording's.
    """

    def fresh_state(point: ResumePoint | None) -> tuple[MotionMeter, DetectionSchedule, FrameRateLimiter]:
        limiter = FrameRateLimiter(options.max_fps, point.next_pts if point else 0.0)
        schedule = DetectionSchedule(options.detect_every or "auto", point, crop_input, deadline, demand)
        return MotionMeter(), schedule, limiter

    meter, schedule, limiter = fresh_state(start)
    number = start.frame if start else 0
    frames_since_point = 0.0
    resume_point = None
    for decoded in recording if start else schedule.previewed(iter(recording)):
        if decoded.keyframe and frames_since_point >= RESUME_POINT_FRAMES:
            resume_point = ResumePoint(
                keyframe=decoded.keyframe,
                frame=number,
                next_pts=limiter.next_pts,
                frames_undetected=schedule.frames_undetected,
                restless_cells=schedule.watch.restless_cells(),
                far=schedule.far.save(),
                changes_owed=scene.trust.changes_owed if scene else 0,
            )
            meter, schedule, limiter = fresh_state(resume_point)
            frames_since_point = 0
        if scene and not frames_since_point and (point := resume_point or start):
            scene.restart(decoded.decoded, point.changes_owed)
            decoded = replace(decoded, still=False)
        frames_since_point += _REPEAT_WEIGHT if decoded.decoded.repeated else 1
        if not (frame := limiter.keep(decoded)):
            continue
        motion = meter.measure(frame, schedule.far.busy_crops)
        detect = schedule.is_due(frame, motion)
        if detect:
            schedule.detected(frame)
        decoding = scene.decoding if scene else StillDecoding.UNKNOWN
        yield SelectedFrame(number, frame, motion, detect, resume_point, schedule.far.crops, decoding)
        number += 1
        resume_point = None
