"""Decoding on the GPU against decoding in software: with a fake of its codec, and on a real one."""

import itertools
import math
from pathlib import Path
from types import SimpleNamespace

import av
import pytest
from av.video.reformatter import VideoReformatter

from tests.support.live import receiver_of
from tests.support.motion import shifts_under
from tests.support.patches import FRAMES, HEIGHT, RATE, WIDTH, red_box, write_clip, write_turned
from tests.support.servers import ffmpeg
from tracklane.engines import gpus
from tracklane.engines.manifest import InputSpec, Size
from tracklane.pipeline.video import nvdec, nvdec_load
from tracklane.pipeline.video.frames import Frame, SoftwareDecoder
from tracklane.pipeline.video.live import LiveStream
from tracklane.pipeline.video.motion import MotionMeter
from tracklane.pipeline.video.opening import open_video
from tracklane.pipeline.video.recording import Recording

SMALL = Size(180, 320)
ON_GPU = nvdec.Nvdec(0, lambda: InputSpec("letterbox", (Size(320, 320),)))


class FakeCodec:
    """Stands in for FFmpeg's cuvid decoder, with small NV12 frames that carry only a timestamp."""

    def __init__(self, stream, size, device):
        self._size, self._codec = size, av.CodecContext.create(stream.codec_context.name, "r")
        self._codec.extradata = stream.codec_context.extradata
        self._held = []

    def decode(self, packet):
        """Like cuvid's parser, this looks at a packet only when the next one comes."""
        ready, self._held = self._held, [packet]
        if packet is None or not packet.size:
            ready.append(packet)
        return [self._shrunk(image) for each in ready for image in self._codec.decode(each)]

    def _shrunk(self, image):
        if "422" in image.format.name:
            raise av.ArgumentError(22, "Invalid argument")
        small = av.VideoFrame.from_ndarray(image.reformat(*self._size[::-1], "nv12").to_ndarray(), "nv12")
        small.pts = image.pts
        return small


@pytest.fixture(autouse=True, params=["fake", pytest.param("real", marks=pytest.mark.gpu)])
def _codec(request, monkeypatch):
    if request.param == "fake":
        monkeypatch.setattr(nvdec, "open_codec", FakeCodec)


def assert_same_video(path, stored_sizes):
    """Checks the GPU's frames of a video against the CPU's, and returns them."""
    ours, theirs = list(recording := Recording(str(path), nvdec=ON_GPU)), list(Recording(str(path)))
    assert recording.faults == []
    assert [frame.size for frame in ours] == [frame.size for frame in theirs]
    assert [frame.pts for frame in ours] == pytest.approx([frame.pts for frame in theirs])
    assert {(frame.image.height, frame.image.width) for frame in ours} == stored_sizes
    for pair in list(zip(ours, theirs, strict=True))[::9]:
        first, second = (frame.scaled(VideoReformatter(), Size(90, 90), "rgb24") for frame in pair)
        assert abs(first.astype(float) - second).mean() < 8
    return ours


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("a.mp4", {}),
        ("a.mkv", {"bf": "3"}),
        ("a.h264", {}),
        ("a.ts", {"codec": "libx265", "pixel_format": "yuv420p10le", "x265-params": "log-level=none"}),
    ],
    ids=str,
)
def test_every_frame_comes_small_in_order_and_with_its_motion(name, encoding):
    frames, meter = assert_same_video(write_clip(Path(name), **encoding), {SMALL}), MotionMeter()
    moved = 0
    for number, field in enumerate([meter.measure(frame) for frame in frames][1 : FRAMES // 2]):
        moved += shifts_under(field, red_box(number))[0, 0]
    assert moved == pytest.approx(red_box(FRAMES // 2 - 1)[0] - red_box(0)[0], rel=0.05)


def test_a_rotation_tag(clip):
    assert assert_same_video(write_turned(clip, Path("a.mp4"), 1), {SMALL})[0].size == (WIDTH, HEIGHT)


def test_the_size_changes_mid_stream():
    parts = [
        write_clip(Path("a.h264"), 30).read_bytes(),
        write_clip(Path("b.h264"), 30, size=(480, 640)).read_bytes(),
    ]
    Path("both.h264").write_bytes(b"".join(parts))
    assert len(assert_same_video("both.h264", {SMALL, (240, 320)})) == 60


@pytest.mark.parametrize("encoding", [{"codec": "mpeg4"}, {"pixel_format": "yuv422p10le"}], ids=str)
def test_what_the_gpu_cannot_decode_the_cpu_does(encoding):
    assert len(assert_same_video(write_clip(Path("a.mkv"), 30, **encoding), {(HEIGHT, WIDTH)})) == 30


def test_a_live_stream_goes_on_after_a_loss():
    def clock():
        """Makes the ninth packet late, and no other."""
        return math.inf if stream.frames == 9 else 0

    stream = LiveStream(receiver_of(write_clip(Path("a.mp4"), 30, g="12")), ON_GPU, clock=clock)
    frames = list(itertools.islice(stream, 12))
    assert [round(frame.pts * RATE) for frame in frames if frame.first] == [0, 12]
    assert {(frame.image.height, frame.image.width) for frame in frames} == {SMALL}


@pytest.fixture
def load(monkeypatch):
    """The NVDEC load that the driver reports, which the test sets through its `value`."""
    reported = SimpleNamespace(value=0.0)
    monkeypatch.setattr(gpus, "decoder_load", lambda device: reported.value)
    nvdec_load.balancer_for.cache_clear()
    yield reported
    nvdec_load.balancer_for.cache_clear()


def decode_under_load(path, load, loads, live=True):
    """Decodes a video, and returns its frames. `loads` maps packet numbers to the load from there on."""
    load.value, frames = loads[0], []
    with open_video(str(path)) as (container, stream):
        decoder = nvdec.open_decoder(stream, ON_GPU, live)
        for number, packet in enumerate(container.demux(stream)):
            load.value = loads.get(number, load.value)
            frames += decoder.decode(packet)
    assert [frame.stamp for frame in frames] == pytest.approx([n / RATE for n in range(FRAMES)], abs=1e-3)
    return frames


def on_gpu(frames):
    return [(frame.image.height, frame.image.width) == SMALL for frame in frames]


@pytest.mark.parametrize("encoding", [{}, {"bf": "3"}], ids=str)
def test_a_live_stream_leaves_a_full_gpu_and_comes_back_without_losing_a_frame(load, monkeypatch, encoding):
    monkeypatch.setattr(nvdec_load, "SETTLE_SECONDS", 0)
    path = write_clip(Path("a.mkv"), **encoding)
    frames = decode_under_load(path, load, {0: 0.8, 10: 1.0, 30: 0.8, 60: 0.3})
    assert on_gpu(frames) == [True] * 25 + [False] * 50 + [True] * 25

    meter, moved = MotionMeter(), 0
    fields = [
        meter.measure(Frame(each, each.stamp, first=False, reordered=bool(encoding))) for each in frames
    ]
    for number, field in enumerate(fields[1 : FRAMES // 2]):
        moved += shifts_under(field, red_box(number))[0, 0]
    assert moved == pytest.approx(red_box(FRAMES // 2 - 1)[0] - red_box(0)[0], rel=0.1)


def test_a_new_stream_avoids_a_full_gpu_and_running_ones_leave_one_at_a_time(load, clip, monkeypatch):
    monkeypatch.setattr(nvdec_load, "SETTLE_SECONDS", 3600)
    assert not any(on_gpu(decode_under_load(clip, load, {0: 1.0})))
    first, second = (on_gpu(decode_under_load(clip, load, {0: 0.0, 1: 1.0})) for _ in range(2))
    assert first == [True] * 25 + [False] * 75 and all(second)


@pytest.mark.parametrize(("reported", "live"), [(1.0, False), (None, True)])
def test_a_recording_stays_on_the_gpu_and_so_does_all_where_the_load_is_unknown(load, clip, reported, live):
    assert all(on_gpu(decode_under_load(clip, load, {0: reported}, live)))


def test_a_stream_for_which_the_gpu_has_no_memory_goes_to_the_cpu(clip, monkeypatch):
    def refuse(*_):
        raise av.error.MemoryError(12, "Cannot allocate memory")

    monkeypatch.setattr(nvdec, "open_codec", refuse)
    assert len(assert_same_video(clip, {(HEIGHT, WIDTH)})) == FRAMES


def test_squeezed_pictures_are_scaled_to_their_true_shape():
    ffmpeg("-i", write_clip(Path("a.mp4"), 5), "-c", "copy", "-aspect", "32:9", "wide.mp4")
    assert assert_same_video("wide.mp4", {(90, 320)})[0].display_size == Size(HEIGHT, 2 * WIDTH)
    frame, *_ = Recording("wide.mp4", nvdec=ON_GPU, aspect=1.0)
    assert (frame.image.height, frame.image.width) == (320, 320)


def test_after_a_loss_the_gpu_goes_on_without_any_decoding_in_software(clip, monkeypatch):
    with open_video(str(clip)) as (container, stream):
        decoder, packets = nvdec.NvdecDecoder(stream, ON_GPU), list(container.demux(stream))
        for packet in packets[:10]:
            decoder.decode(packet)
        decoder.reset()
        monkeypatch.delattr(SoftwareDecoder, "decode")
        pictures = [picture for packet in packets[25:] for picture in decoder.decode(packet)]
    assert [(each.stored, each.image.width) for each in pictures] == [((HEIGHT, WIDTH), 320)] * (FRAMES - 25)
