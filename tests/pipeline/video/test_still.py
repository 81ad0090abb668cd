"""A still scene goes undecoded, and nothing that happens in it is lost."""

import itertools
import random
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from tests.support.patches import RATE, write_clip
from tests.support.quiet import CONSTANT_QUALITY, CONSTANT_RATE, GOP, hevc, outline, shows_red, write_quiet
from tracklane.engines.manifest import Size
from tracklane.pipeline.domain.cameras import CameraOptions
from tracklane.pipeline.domain.stillness import StillDecoding
from tracklane.pipeline.video import selection, unreferenced
from tracklane.pipeline.video.damage import ResilientDecoder
from tracklane.pipeline.video.frames import Frame, SoftwareDecoder
from tracklane.pipeline.video.recording import Recording
from tracklane.pipeline.video.still.scene import StillScene
from tracklane.pipeline.video.still.sizes import SizeWatch
from tracklane.pipeline.video.still.skipping import SkippingDecoder
from tracklane.pipeline.video.still.trust import Trust

FRAMES = 300
VISITS = [(105, 115, 18), (205, 240, 24)]
"""The first comes and goes between two keyframes."""
ENCODINGS = {
    "h264.mp4": CONSTANT_QUALITY,
    "b-frames.mkv": CONSTANT_QUALITY | {"bf": "3", "refs": "3"},
    "open-gop.ts": CONSTANT_QUALITY | {"bf": "3", "x264-params": "open-gop=1"},
    "hevc.mp4": hevc(bframes=0, **{"open-gop": 0}),
    "hevc-open-gop.mkv": hevc(bframes=3),
}


@pytest.fixture(scope="module")
def quiet(tmp_path_factory):
    """Gives the path of the scene with `VISITS`, in one of the `ENCODINGS`."""
    folder = tmp_path_factory.mktemp("quiet")

    def path_of(name):
        path = folder / name
        return path if path.exists() else write_quiet(path, FRAMES, VISITS, **ENCODINGS[name])

    return path_of


def as_recording(path, scene):
    return list(Recording(str(path), scene=scene))


def as_live(path, scene):
    """Returns the frames that a live camera with this video gives, without waiting for their time."""
    frames = []
    with av.open(path) as container:
        stream = container.streams.video[0]
        stream.codec_context.thread_count = 1
        decoder = SkippingDecoder(stream, ResilientDecoder(stream, SoftwareDecoder(stream)), scene, live=True)
        began = float(stream.start_time * stream.time_base)
        for number, packet in enumerate(container.demux(stream)):
            for picture, still in decoder.decode(packet):
                frames.append(Frame(picture, picture.stamp - began, False, False, number, still=still))
    return frames


def share_repeated(frames):
    return sum(each.decoded.repeated for each in frames) / len(frames)


def visited(frames):
    return [number for number, frame in enumerate(frames) if shows_red(frame)]


def numbers_of(visits):
    return [number for first, end, _ in visits for number in range(first, end)]


@pytest.mark.parametrize("name", ENCODINGS)
def test_a_recording_gives_every_frame_and_every_visitor_but_decodes_few(quiet, name):
    frames = as_recording(quiet(name), scene := StillScene())
    assert [each.pts for each in frames] == pytest.approx([n / RATE for n in range(FRAMES)], abs=1e-3)
    assert visited(frames) == numbers_of(VISITS)
    assert not any(frames[number].still for first, end, _ in VISITS for number in range(first + 2, end))
    assert share_repeated(frames) > 0.25, outline(frames)
    assert scene.decoding is StillDecoding.SKIPPED and not any(each.decoded.damaged for each in frames)


@pytest.mark.parametrize("name", ENCODINGS)
@pytest.mark.parametrize("thin", [False, True])
def test_the_number_of_threads_changes_nothing(quiet, name, thin, monkeypatch):
    monkeypatch.setattr(unreferenced, "_MIN_PIXELS", 0)
    one, four = (
        list(Recording(str(quiet(name)), threads, scene=StillScene(), thin=thin)) for threads in (1, 4)
    )
    assert outline(one) == outline(four) and share_repeated(one) > 0.25
    assert [(each.pts, each.decoded.skipped) for each in one] == [
        (each.pts, each.decoded.skipped) for each in four
    ]


@pytest.mark.parametrize("name", ENCODINGS)
def test_a_live_camera_gives_each_frame_at_once_and_each_visitor_within_moments(quiet, name):
    frames = as_live(quiet(name), StillScene())
    assert [each.pts for each in frames] == pytest.approx([n / RATE for n in range(FRAMES)], abs=1e-3)
    assert max(each.arrived - number for number, each in enumerate(frames)) <= 2
    assert set(visited(frames)) >= set(numbers_of((first + 3, end, 0) for first, end, _ in VISITS))
    assert share_repeated(frames) > 0.25, outline(frames)


@pytest.mark.parametrize("play", [as_recording, as_live])
def test_at_a_constant_bit_rate_every_frame_is_decoded(play):
    visits = [(260, 270, 18)]
    frames = play(write_quiet(Path("a.mp4"), 280, visits, **CONSTANT_RATE), scene := StillScene())
    assert not share_repeated(frames) and visited(frames) == numbers_of(visits)
    assert all(each.still for each in frames[60:250]) and not frames[265].still
    assert scene.decoding is StillDecoding.NOISY and "variable bit rate" in scene.decoding.advice


@pytest.mark.parametrize(
    "encoding", [{"g": "1"}, {"x264-params": "intra-refresh=1"}], ids=["all keyframes", "rolling refresh"]
)
def test_without_keyframes_to_jump_to_every_frame_is_decoded(encoding):
    frames = as_live(write_quiet(Path("a.mp4"), 260, **CONSTANT_QUALITY | encoding), scene := StillScene())
    assert len(frames) == 260 and not share_repeated(frames[GOP + 10 :]), outline(frames)
    assert scene.decoding is StillDecoding.KEYFRAMES


@pytest.mark.parametrize("name", ["h264.mp4", "hevc-open-gop.mkv"])
@pytest.mark.parametrize("play", [as_recording, as_live])
def test_a_change_that_only_a_keyframe_shows_is_found_and_ends_the_skipping(quiet, name, play, monkeypatch):
    judge = SizeWatch.is_alarming
    monkeypatch.setattr(SizeWatch, "is_alarming", lambda *arguments: judge(*arguments) and False)
    frames = play(quiet(name), scene := StillScene())
    assert [each.pts for each in frames] == pytest.approx([n / RATE for n in range(FRAMES)], abs=1e-3)
    assert visited(frames) == list(range(205 if play is as_recording else 225, 240))
    assert scene.trust.changes_owed and not share_repeated(frames[225:])


def test_trust_is_lost_by_one_missed_change_and_regained_by_five_that_are_shown():
    trust, owed = Trust(), []
    for change, alarm_after in enumerate([0, None, 0.2, 0, -0.2, 0, 0.5, 0, 0, 0, 0, 0]):
        for step in range(-10, 10):
            alarm = alarm_after is not None and step == round(10 * alarm_after)
            trust.note(10 * change + step / 10, alarm, change_begins=step == 0)
        owed.append(trust.changes_owed)
    assert owed == [0, 5, 4, 3, 5, 4, 5, 4, 3, 2, 1, 0]


@pytest.mark.parametrize("seed", range(20))
def test_sizes_that_are_relied_on_show_a_small_object(seed):
    rng, watch = random.Random(seed), SizeWatch(Size(1080, 1920))
    usual, spread = rng.uniform(100, 500), rng.uniform(0, 20)
    packets = iter(range(10**6))

    def alarms(count, extra=0):
        sizes = (round(rng.gauss(usual + extra, spread)) for _ in range(count))
        return sum(watch.is_alarming(size, 0, next(packets) / RATE, True, False) for size in sizes)

    alarms(100)
    assert watch.can_show_change and alarms(200) < 10
    assert alarms(1, extra=250)
    alarms(100)
    assert alarms(10, extra=60)


@pytest.mark.parametrize(("usual", "spread"), [(20_000, 0), (300, 100)], ids=["padded", "noisy"])
def test_large_or_uneven_packets_are_not_relied_on(usual, spread):
    rng, watch = random.Random(0), SizeWatch(Size(1080, 1920))
    for number in range(100):
        watch.is_alarming(round(rng.gauss(usual, spread)), 0, number / RATE, True, False)
    assert not watch.can_show_change


def test_a_clock_is_no_change_but_a_visitor_at_its_tick_is():
    visits = [(440, 465, 18)]
    frames = as_recording(write_quiet(Path("a.mp4"), 500, visits, clock=True), StillScene())
    assert share_repeated(frames[275:425]) > 0.7, outline(frames)
    assert visited(frames) == numbers_of(visits)


@pytest.mark.parametrize(
    ("top", "max_seconds"), [(100, 1), (20, 5)], ids=["in the scene", "where clocks are"]
)
def test_something_that_creeps_is_not_taken_for_still_for_long(top, max_seconds):
    def draw(frame):
        shift = np.float32([[1, 0, frame / 12], [0, 1, 0]])
        pixels = np.full((360, 640, 3), 100, np.uint8)
        pixels[top : top + 20, 300:308] = 220
        return cv2.warpAffine(pixels, shift, (640, 360), borderMode=cv2.BORDER_REPLICATE)

    frames = as_recording(write_clip(Path("a.mp4"), 300, draw=draw, **CONSTANT_QUALITY), StillScene())
    stills = [len(list(run)) for still, run in itertools.groupby(each.still for each in frames) if still]
    assert max(stills, default=0) <= max_seconds * RATE, outline(frames)


def test_a_camera_that_someone_looks_at_is_decoded(quiet):
    scene = StillScene()
    scene.is_viewed = True
    assert not share_repeated(as_live(quiet("h264.mp4"), scene))


@pytest.mark.parametrize("name", ["h264.mp4", "open-gop.ts", "hevc-open-gop.mkv"])
def test_going_on_from_a_resume_point_skips_the_same_frames(quiet, name, monkeypatch):
    monkeypatch.setattr(selection, "RESUME_POINT_FRAMES", 60)
    monkeypatch.setattr(unreferenced, "_MIN_PIXELS", 0)

    def play(start, threads):
        keyframe = start and start.keyframe
        recording = Recording(str(quiet(name)), threads, start=keyframe, scene=StillScene(), thin=True)
        return list(selection.select_frames(recording, CameraOptions(), start, scene=recording.scene))

    def summary(selected):
        return [
            (each.number, each.detect, each.frame.still, each.frame.decoded.repeated) for each in selected
        ]

    whole = play(None, 1)
    points = [each.resume_point for each in whole if each.resume_point]
    assert points and share_repeated([each.frame for each in whole[points[0].frame :]])
    for point in points:
        assert summary(play(point, 3)) == summary(whole[point.frame :])


@pytest.mark.parametrize("seed", range(6))
def test_broken_packets_and_timestamps_lose_no_more_frames_than_decoding_all_does(quiet, seed):
    def stamps(scene):
        rng, shift = random.Random(seed), 0
        with av.open(quiet(["h264.mp4", "b-frames.mkv"][seed % 2])) as container:
            stream = container.streams.video[0]
            decoder = ResilientDecoder(stream, SoftwareDecoder(stream))
            skipping = SkippingDecoder(stream, decoder, scene, live=seed % 3 == 0)
            for packet in container.demux(stream):
                fault = rng.random() if packet.size else 1
                if fault < 0.005:
                    continue
                if packet.is_keyframe and fault < 0.2:
                    shift -= 10**6
                if packet.size:
                    packet.pts, packet.dts = None if fault < 0.01 else packet.pts + shift, None
                yield from (picture.stamp for picture, _ in skipping.decode(packet))

    assert list(stamps(StillScene())) == list(stamps(None))
