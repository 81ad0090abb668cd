"""Live sources under faults: slow decoding, silence, stalls, lost packets and bad timestamps."""

import contextlib
import gc
import math
import random
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
import pytest
from av.video.reformatter import VideoReformatter

from tests.support.live import first_error, frames_of, receiver_of, until_error, watch
from tests.support.network import Link
from tests.support.patches import HEIGHT, RATE, WIDTH, write_clip
from tests.support.servers import ffmpeg, free_port, publishing, running, wait_for
from tracklane.engines.manifest import Size
from tracklane.pipeline.video import live, receiver
from tracklane.pipeline.video.connection import Connection
from tracklane.pipeline.video.frames import Frame
from tracklane.pipeline.video.network import timeouts
from tracklane.pipeline.video.recording import Recording

pytestmark = pytest.mark.timeout(60)


def test_a_decoder_that_falls_behind_drops_up_to_a_keyframe_and_counts():
    def clock():
        """Makes packets 3 to 6 late, counting from 0. Among them is the keyframe 5."""
        return math.inf if 3 < stream.frames <= 7 else 0

    stream = live.LiveStream(receiver_of(write_clip(Path("a.mp4"), 15, g="5")), clock=clock)
    frames = frames_of(stream, 5)
    assert [round(frame.pts * RATE) for frame in frames] == [0, 1, 2, 10, 11]
    assert [frame.first for frame in frames] == [True, False, False, True, False]
    assert stream.dropped == 7


def test_the_step_after_a_first_frame_without_a_timestamp_is_one_frame():
    """An RTSP server's timestamps need not start at 0, and FFmpeg gives none for the first packet."""

    def as_from_rtsp(packets):
        for number, received in enumerate(packets):
            received.connection.paced = False
            packet = received.packet
            packet.pts = packet.dts = packet.pts + 3 * packet.duration if number else None
            yield received

    frames = frames_of(live.LiveStream(as_from_rtsp(receiver_of(write_clip(Path("a.mp4"), 15)))), 4)
    assert [frame.pts for frame in frames] == pytest.approx([n / RATE for n in range(4)])


def test_a_looped_folder_goes_on_from_a_place_and_past_a_broken_file():
    Path("day").mkdir()
    for name in ("1.mp4", "3.mp4"):
        write_clip(Path("day", name), 10)
    Path("day/2.mp4").write_text("junk")
    frames = frames_of(watch("day", ("3.mp4", 6 / RATE)), 15)
    expected = (
        [("3.mp4", n) for n in (7, 8, 9)] + [("1.mp4", n) for n in range(10)] + [("3.mp4", 0), ("3.mp4", 1)]
    )
    assert [(frame.file_position[0], round(frame.file_position[1] * RATE)) for frame in frames] == expected
    assert [frame.pts for frame in frames] == pytest.approx([n / RATE for n in range(15)])


def test_mjpeg_over_http_is_live_and_timed_by_arrival(clip):
    url = f"http://127.0.0.1:{free_port()}/video"
    with running("ffmpeg", "-v", "error", "-re", "-i", clip, "-r", 5, "-f", "mpjpeg", "-listen", 1, url):
        frames = frames_of(watch(url), 6)
    assert frames[0].size == (HEIGHT, WIDTH)
    assert frames[-1].pts == pytest.approx(frames[-1].arrived - frames[0].arrived, abs=0.1)


def test_a_stopped_stream_is_freed_without_the_cycle_collector(clip, request):
    gc.disable()
    request.addfinalizer(gc.enable)
    arrivals = iter(receiver_of(clip))
    connection = weakref.ref(next(arrivals).connection)
    wait_for(lambda: connection()._out.qsize())  # What is left in the queue could form a cycle.
    del arrivals
    wait_for(lambda: connection() is None, 10)


def test_a_missing_device_is_an_ordinary_error():
    assert "No such file" in first_error(watch("987"))


def test_a_silent_camera_times_out(server, monkeypatch):
    monkeypatch.setattr(timeouts, "SILENCE_SECONDS", 0.5)
    monkeypatch.setattr(receiver, "STALL_SECONDS", 0.6)
    monkeypatch.setattr(receiver, "RECONNECT_SECONDS", 0.6)
    with Link(server) as link:
        link.fail("silent")
        items = iter(watch(f"{link.url}/camera"))
        assert "no answer" in first_error(items)
        link.mend()
        frames_of(items, 1)
        link.fail("silent")
        assert "no answer" in first_error(items)


def is_in_keyframe(packet):
    """Returns whether an RTP packet is a fragment (FU-A) of an H.264 keyframe."""
    return packet[12] & 31 == 28 and packet[13] & 31 == 5


def test_the_frame_that_ffmpeg_holds_when_a_read_times_out_is_not_passed_off_as_new(server, monkeypatch):
    monkeypatch.setattr(timeouts, "SILENCE_SECONDS", 1)
    monkeypatch.setattr(receiver, "STALL_SECONDS", 600)
    monkeypatch.setattr(receiver, "RECONNECT_SECONDS", 600)
    monkeypatch.setattr(receiver, "_MAX_WITHOUT_READ_TIMEOUT", 0)
    stamps = set()

    def stop_after_five_frames(packet):
        if stamps or is_in_keyframe(packet):
            stamps.add(packet[4:8])
        return packet if len(stamps) <= 5 else None

    with Link(server, stop_after_five_frames) as link:
        *frames, error = until_error(watch(f"{link.url}/camera"))
    assert "no answer" in str(error)
    assert len(frames) == 4


def test_a_camera_that_sends_all_but_video_times_out_and_leaves_few_threads(server, monkeypatch):
    monkeypatch.setattr(timeouts, "SILENCE_SECONDS", 0.5)
    monkeypatch.setattr(timeouts, "HANDSHAKE_SECONDS", 0.8)
    monkeypatch.setattr(receiver, "RECONNECT_SECONDS", 0.2)
    others = set(threading.enumerate())
    with Link(server, lambda packet: packet[:1] + b"\x05" + packet[2:]) as link:  # Another payload type.
        items = iter(watch(f"{link.url}/camera"))
        assert all("no answer" in first_error(items) for _ in range(30))
        assert sum(isinstance(each, Connection) for each in set(threading.enumerate()) - others) < 12
        link.tamper = None
        assert frames_of(items, 1)


def test_a_connection_that_hangs_does_not_hold_up_the_next(server, monkeypatch):
    monkeypatch.setattr(timeouts, "SILENCE_SECONDS", 600)
    monkeypatch.setattr(receiver, "STALL_SECONDS", 1)
    monkeypatch.setattr(receiver, "RECONNECT_SECONDS", 0.6)
    with Link(server) as link:
        link.fail("silent")
        threading.Timer(0.5, link.mend).start()
        items = iter(watch(f"{link.url}/camera"))
        before = frames_of(items, 3)
        link.fail("stalled")
        assert first_error(items) == "the stream stalled"
        (after,) = frames_of(items, 1)
    assert after.first and after.pts - before[0].pts == pytest.approx(
        after.arrived - before[0].arrived, abs=0.5
    )


def test_a_slow_camera_is_not_taken_for_a_stalled_one(server, monkeypatch):
    monkeypatch.setattr(receiver, "STALL_SECONDS", 0.2)
    with publishing(write_clip(Path("slow.mp4"), 20, rate=2, g="1"), f"{server}/slow"):
        items = iter(watch(f"{server}/slow"))
        frames_of(items, 4)
        assert [isinstance(item, Frame) and not item.first for item in islice(items, 3)] == [True] * 3


def test_with_packets_lost_every_trusted_frame_is_right(server, clip):
    def small(frame):
        return frame.scaled(VideoReformatter(), Size(45, 80), "rgb24").astype(int)

    truth, rng = np.array([small(frame) for frame in Recording(str(clip))]), random.Random(1)
    keyframes = set()

    def lose(packet):  # From the middle of every other keyframe.
        if not is_in_keyframe(packet):
            return packet
        keyframes.add(packet[4:8])
        in_middle = packet[13] == 5  # Neither the start bit nor the end bit is set.
        return None if in_middle and len(keyframes) % 2 and rng.random() < 0.5 else packet

    with Link(server, lose) as link:
        frames = frames_of(watch(f"{link.url}/camera"), 70)
    errors = {True: [], False: []}
    for frame in frames:
        errors[frame.decoded.damaged].append(np.abs(truth - small(frame)).max(axis=(1, 2, 3)).min())
    assert max(errors[True]) > 50 and len(errors[False]) >= 20 and max(errors[False]) < 10


def test_timestamps_that_jump_and_stick_leave_time_true(server):
    stamps = {}

    def meddle(packet):
        number = stamps.setdefault(packet[4:8], len(stamps))
        stamp = number * 3600
        if number % 7 == 3:  # Repeats the frame before's.
            stamp -= 3600
        if number > 50:
            stamp -= 10**8
        elif number > 35:
            stamp += 10**8
        return packet[:4] + (stamp % 2**32).to_bytes(4) + packet[8:]

    with Link(server, meddle) as link:
        frames = frames_of(watch(f"{link.url}/camera"), 60)
    assert all(a.pts < b.pts for a, b in pairwise(frames))
    assert frames[-1].pts == pytest.approx(frames[-1].arrived - frames[0].arrived, abs=0.5)


def test_a_stream_that_turns_undecodable_is_reconnected(server, monkeypatch):
    monkeypatch.setattr(live, "UNDECODABLE_SECONDS", 0.3)
    with Link(server) as link:
        items = iter(watch(f"{link.url}/camera"))
        frames_of(items, 2)
        link.tamper = lambda packet: packet[:12] + b"\x41" + b"\x80\x00\x01" * 30
        assert "cannot be decoded" in first_error(items)
        link.tamper = None
        assert not frames_of(items, 1)[0].decoded.damaged


def test_every_encoding_arrives_in_true_colour(server, clip):
    encodings = {
        "b-frames": "-c:v libx264 -bf 3 -g 25 -pix_fmt yuvj420p",
        "ten-bit": "-c:v libx265 -preset ultrafast -g 25 -pix_fmt yuv420p10le -x265-params log-level=none",
        "mjpeg": "-c:v mjpeg -huffman default -force_duplicated_matrix 1 -q:v 4 -pix_fmt yuvj420p",
        "odd": "-vf scale=639:359 -c:v libx264 -pix_fmt yuv444p -g 25",
        "sound-first": "-f lavfi -i sine=d=2 -map 1:a -map 0:v -c:v copy -c:a aac",
    }
    with contextlib.ExitStack() as stack:
        for name, options in encodings.items():
            ffmpeg("-t", 2, "-i", clip, *options.split(), f"{name}.mkv")
            stack.enter_context(publishing(f"{name}.mkv", f"{server}/{name}"))
        with ThreadPoolExecutor(len(encodings)) as pool:  # Each waits up to a second for a keyframe.
            received = list(pool.map(lambda name: frames_of(watch(f"{server}/{name}"), 8), encodings))
        for name, frames in zip(encodings, received, strict=True):
            blue = frames[-1].scaled(VideoReformatter(), Size(HEIGHT, WIDTH), "rgb24")[290:330, 50:110]
            assert blue.mean(axis=(0, 1)) == pytest.approx([35, 35, 215], abs=7), name
            assert not frames[-1].decoded.damaged and frames[-1].pts == pytest.approx(7 / RATE, abs=0.2), name
