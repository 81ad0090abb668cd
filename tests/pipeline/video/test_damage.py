"""Video with lost and corrupt packets: every frame that may go to the detector must be intact."""

import functools
import random
from pathlib import Path

import av
import numpy as np
import pytest
from av.video.reformatter import VideoReformatter

from tests.support.patches import ENCODINGS, HEIGHT, RATE, WIDTH, write_clip
from tests.support.servers import ffmpeg
from tracklane.engines.manifest import Size
from tracklane.pipeline.video.recording import Recording
from tracklane.pipeline.video.schedule import DetectionSchedule


def pixels(frame):
    return frame.scaled(VideoReformatter(), Size(HEIGHT // 4, WIDTH // 4), "rgb24").astype(np.int16)


@functools.cache
def all_pixels(video):
    """Returns every frame of a video, small, as (frames, height, width, 3)."""
    return np.array([pixels(frame) for frame in Recording(str(video))])


def spoil(video, path, change):
    """Writes a copy of the video. `change` maps each packet's number and bytes to new bytes, or None."""
    with av.open(video) as source, av.open(path, "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for number, packet in enumerate(source.demux(video=0)):
            if packet.size and (data := change(number, bytes(packet))):
                copy = av.Packet(data)
                copy.pts, copy.dts, copy.time_base = packet.pts, packet.dts, packet.time_base
                copy.stream, copy.is_keyframe = stream, packet.is_keyframe
                target.mux(copy)
    return str(path)


@pytest.fixture(scope="module")
def intact(tmp_path_factory):
    folder = tmp_path_factory.mktemp("intact")
    files = {"h264": "a.ts", "b-frames": "b.ts", "hevc": "c.ts", "mjpeg": "d.avi"}
    return {name: write_clip(folder / file, 75, **ENCODINGS[name]) for name, file in files.items()}


HARM = {
    "joined late": lambda number, data: data if number > 5 else None,
    "keyframe lost": lambda number, data: None if number == 25 else data,
    "frame lost": lambda number, data: None if number == 26 else data,
    "first keyframe cut": lambda number, data: data[: len(data) // 2] if number == 0 else data,
    "keyframe cut": lambda number, data: data[: len(data) // 2] if number == 25 else data,
    "hole": lambda number, data: data[: len(data) // 3] + data[len(data) // 2 :] if number == 25 else data,
}


@pytest.mark.parametrize(
    ("codec", "harm"),
    [
        *((codec, harm) for codec in ("h264", "b-frames", "mjpeg") for harm in HARM),
        *(("hevc", harm) for harm in ("joined late", "keyframe lost", "frame lost", "first keyframe cut")),
    ],
)
def test_only_sound_frames_are_detected_and_detection_resumes(intact, codec, harm):
    truth = all_pixels(intact[codec])
    spoilt = spoil(intact[codec], Path("spoilt").with_suffix(intact[codec].suffix), HARM[harm])
    schedule, detected = DetectionSchedule(detect_every=1), []
    for frame in Recording(spoilt):
        if schedule.is_due(frame, motion=None):
            schedule.detected(frame)
            detected.append(frame)

    assert len(detected) >= 45
    for frame in detected:
        assert np.abs(truth - pixels(frame)).max(axis=(1, 2, 3)).min() < 20, frame.pts


@pytest.mark.parametrize(
    ("file", "options"),
    [
        ("a.mp4", {"x264-params": "cqm=jvt"}),
        ("a.mkv", {"profile": "baseline", "slices": "3"}),
        ("a.ts", {"pixel_format": "yuv444p", "x264-params": "cqm=jvt:bframes=3:b-pyramid=normal:open-gop=1"}),
    ],
)
def test_a_lost_frame_is_noticed_and_none_is_imagined(file, options):
    video = write_clip(Path(file), 60, **{"g": "40", **options})
    assert [frame.decoded.damaged for frame in Recording(str(video))] == [False] * 60
    recording = Recording(
        spoil(video, Path(f"spoilt-{file}"), lambda number, data: None if 5 <= number < 9 else data)
    )
    damaged = [frame.decoded.damaged for frame in recording]
    assert len(damaged) > 50
    assert all(damaged[8:30]) and not any(damaged[40:]) and "lost" in recording.faults[0]


def test_a_stream_without_more_keyframes_is_trusted_again(monkeypatch):
    monkeypatch.setattr("tracklane.pipeline.video.damage._MAX_DAMAGED_FRAMES", 10)
    video = write_clip(Path("a.ts"), 40, g="250")
    spoilt = spoil(
        video, Path("b.ts"), lambda n, data: data[:30] + random.Random(0).randbytes(99) if n == 5 else data
    )
    damaged = [frame.decoded.damaged for frame in Recording(spoilt)]
    assert len(damaged) > 30
    assert 5 < sum(damaged) <= 10 and not any(damaged[20:])


def test_size_and_codec_may_change_within_a_file(intact):
    options = "-c:v libx264 -s 322x242 -bf 0 -output_ts_offset 5000"
    ffmpeg("-i", intact["h264"], *options.split(), "small.ts")
    parts = intact["h264"], Path("small.ts"), intact["hevc"]
    Path("all.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    frames, first = list(Recording("all.ts")), list(Recording(str(intact["h264"])))

    assert [frame.size for frame in frames[:149]] == [(HEIGHT, WIDTH)] * 75 + [(242, 322)] * 74
    assert len(frames) >= 195 and np.abs(pixels(frames[-1]) - pixels(first[-1])).mean() < 3
    assert not frames[-1].decoded.damaged and frames[-1].pts == pytest.approx(len(frames) / RATE, abs=1.1)
