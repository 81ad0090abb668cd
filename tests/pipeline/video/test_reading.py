"""Reading video files: order, colour, faults, and when deblocking is skipped."""

from pathlib import Path

import numpy as np
import pytest
from av.video.reformatter import VideoReformatter

from tests.support.patches import FRAMES, HEIGHT, RATE, WIDTH, picture, write_clip, write_turned
from tests.support.servers import ffmpeg
from tracklane.engines.manifest import InputSpec, Size
from tracklane.pipeline.video.deblocking import AdaptiveDeblockingDecoder, can_skip_deblocking
from tracklane.pipeline.video.opening import open_video
from tracklane.pipeline.video.recording import Recording, probe

HEVC = {"codec": "libx265", "preset": "veryfast", "x265-params": "log-level=none"}
ENCODINGS = {
    "b-frames.mp4": "-c:v libx264 -bf 3",
    "ten-bit.mkv": "-c:v libx265 -preset ultrafast -pix_fmt yuv420p10le -x265-params log-level=none",
    "full-range.mp4": "-vf scale=out_range=pc:out_color_matrix=bt709 -color_range pc -colorspace bt709",
    "mjpeg.avi": "-c:v mjpeg -q:v 3",
    "no-timestamps.h264": "-c:v copy",
    "late-start.ts": "-c:v copy -output_ts_offset 1000",
    "odd.webm": "-vf scale=639:359 -c:v libvpx -deadline realtime -cpu-used 8 -crf 6 -b:v 5M",
    "longer-sound-first.mkv": "-f lavfi -i sine=d=7 -map 1:a -map 0:v -c:v copy",
}


@pytest.mark.parametrize("name", ENCODINGS)
def test_every_frame_comes_in_order_and_in_true_colour(clip, name):
    ffmpeg("-i", clip, *ENCODINGS[name].split(), name)
    recording = Recording(name, threads=2)
    frames = list(recording)

    assert [frame.pts for frame in frames] == pytest.approx([n / RATE for n in range(FRAMES)], abs=2e-3)
    assert recording.faults == []
    error = frames[30].scaled(VideoReformatter(), Size(HEIGHT, WIDTH), "rgb24").astype(float) - picture(30)
    assert abs(error).mean() < 5 and abs(error[290:330, 50:110].mean(axis=(0, 1))).max() < 5


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
@pytest.mark.parametrize("share", [0.5, 0.97])
def test_a_truncated_file_says_so(clip, suffix, share):
    ffmpeg("-i", clip, "-c", "copy", "-movflags", "+faststart", f"whole{suffix}")
    whole = Path(f"whole{suffix}").read_bytes()
    if suffix == ".avi":  # Cut well before the index at its end.
        share -= 0.1
    Path(f"cut{suffix}").write_bytes(whole[: int(len(whole) * share)])
    recording = Recording(f"cut{suffix}")
    assert 20 < len(list(recording)) < FRAMES
    assert "truncated" in recording.faults[0]


def test_a_broken_file_in_a_folder_is_named_and_passed_over(clip):
    Path("day").mkdir()
    for name, content in (("1.mp4", clip.read_bytes()), ("2.mp4", b"junk"), ("3.mp4", clip.read_bytes())):
        Path("day", name).write_bytes(content)
    recording = Recording("day")
    assert len(list(recording)) == probe("day").frames == 2 * FRAMES
    assert [fault[:5] for fault in recording.faults] == ["2.mp4"]


def test_the_start_time_comes_from_the_metadata(clip):
    ffmpeg("-i", clip, "-c", "copy", "-metadata", "creation_time=2026-03-01T08:30:00Z", "dated.mp4")
    assert (probe("dated.mp4").created, probe(str(clip)).created) == (1772353800, None)


@pytest.mark.parametrize(
    ("options", "model_width", "skipped"),
    [
        ({"crf": "10"}, 160, True),
        ({"crf": "10"}, 320, False),
        ({"crf": "40"}, 160, False),
        ({"crf": "10", "g": "250"}, 160, False),
        ({**HEVC, "crf": "10"}, 160, True),
        ({**HEVC, "crf": "45"}, 160, False),
    ],
)
def test_deblocking_is_skipped_only_where_the_detector_cannot_tell(options, model_width, skipped):
    with open_video(str(write_clip(Path("clip.mp4").absolute(), **options))) as (_, stream):
        assert (
            can_skip_deblocking(stream, InputSpec("letterbox", (Size(model_width, model_width),))) == skipped
        )


@pytest.mark.parametrize(
    ("options", "turns", "skipped"),
    [
        ({"crf": "10"}, 0, True),
        ({"crf": "10"}, 1, False),
        ({"crf": "40"}, 0, False),
        ({"crf": "10", "g": "70"}, 0, False),
        ({"crf": "10", "bf": "2"}, 0, False),
        ({"crf": "10", "intra-refresh": "1"}, 0, False),
    ],
    ids=str,
)
def test_a_live_stream_skips_deblocking_after_its_first_gop_and_loses_no_frame(options, turns, skipped):
    clip = write_clip(Path("clip.mp4"), **{"x264-params": "deblock=6,6", "qmin": "16", **options})
    clip = str(write_turned(clip, "turned.mp4", turns) if turns else clip)
    with open_video(clip) as (container, stream):
        decoder = AdaptiveDeblockingDecoder(stream, lambda: InputSpec("letterbox", (Size(160, 160),)))
        live = [each for packet in container.demux(stream) for each in decoder.decode(packet)]
    exact = [frame.decoded for frame in Recording(clip)]
    assert [each._replace(image=None) for each in live] == [each._replace(image=None) for each in exact]
    errors = [
        np.abs(ours.image.to_ndarray().astype(int) - theirs.image.to_ndarray()).mean()
        for ours, theirs in zip(live, exact, strict=True)
    ]
    assert not any(errors[:25]) and any(errors) == skipped and max(errors) < 2
    assert len(live[-2].image.side_data["MOTION_VECTORS"])


def test_a_live_hevc_stream_skips_its_loop_filters_until_packets_are_lost():
    clip = str(write_clip(Path("clip.mp4"), **HEVC, b="1M", qmin="24"))
    with open_video(clip) as (container, stream):
        decoder = AdaptiveDeblockingDecoder(stream, lambda: InputSpec("letterbox", (Size(160, 160),)))
        live = []
        for number, packet in enumerate(container.demux(stream)):
            if number == 75:
                decoder.reset()
            live += decoder.decode(packet)
    pairs = zip(live, Recording(clip), strict=True)
    exact = [np.array_equal(ours.image.to_ndarray(), theirs.image.to_ndarray()) for ours, theirs in pairs]
    assert all(exact[:25]) and not any(exact[26:75]) and all(exact[76:])


def test_scaling_leaves_things_where_they_are():
    bars = np.zeros((1080, 1920, 3), np.uint8)
    bars[:, 1800:1850] = 255
    clip = write_clip(Path("bars.mp4"), 1, size=(1080, 1920), draw=lambda _: bars)
    (frame,) = Recording(str(clip))
    row = frame.scaled(VideoReformatter(), Size(234, 416), "rgb24")[100, :, 1]
    assert np.average((np.arange(416) + 0.5) * 1920 / 416, weights=row) == pytest.approx(1825, abs=0.5)
