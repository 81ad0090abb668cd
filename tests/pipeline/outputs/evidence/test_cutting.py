"""Snapshots and clips hold the very frames that the pipeline numbered, in every kind of file."""

import itertools
from pathlib import Path

import av
import cv2
import pytest
from av.video.reformatter import VideoReformatter

from tests.support.numbered import number_in, numbered, numbers_in
from tests.support.patches import ENCODINGS, HEIGHT, WIDTH, write_clip, write_turned
from tests.support.servers import ffmpeg
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.packets import Segment, StreamHeader, TimedPacket, cut
from tracklane.pipeline.outputs.evidence import mp4
from tracklane.pipeline.outputs.evidence.pictures import frames_at
from tracklane.pipeline.video.recording import Recording
from tracklane.pipeline.video.undecoded import RecordedPackets

FILES = {
    "h264.mp4": {},
    "b-frames.mkv": ENCODINGS["b-frames"],
    "b-frames.ts": ENCODINGS["b-frames"],
    "h264.avi": {},
    "raw.h264": {},
    "open-gop-hevc.mp4": {**ENCODINGS["hevc"], "bf": "3"},
    "hevc.ts": ENCODINGS["hevc"],
    "mjpeg.avi": ENCODINGS["mjpeg"],
}


def bgr(frame):
    return frame.scaled(VideoReformatter(), frame.display_size, "bgr24")


def packets_of(source):
    return RecordedPackets(Camera(name="door", source=str(source), live=False))


def check_frames(source, chosen):
    """Cuts a snapshot and a clip for each chosen frame, and compares them with what the pipeline decodes."""
    shown = [(frame.pts, number_in(bgr(frame))) for frame in Recording(str(source))]
    snapshots, clips = packets_of(source), packets_of(source)
    for index in chosen:
        pts, number = shown[index]
        (frame,) = frames_at(snapshots.read(pts, pts + 1), [pts], None)
        assert number_in(bgr(frame)) == number
        mp4.write_clip(Path("cut.mp4"), clips.read(pts - 0.2, pts + 0.2), None, None)
        wanted = {each for time, each in shown if abs(time - pts) < 0.1}
        assert wanted <= set(numbers := numbers_in("cut.mp4")) and numbers == sorted(set(numbers))


@pytest.mark.parametrize("name", FILES)
def test_a_recording_gives_each_events_own_frame(name):
    check_frames(write_clip(Path(name), 55, draw=numbered, **FILES[name]), [0, 23, 24, 25, 37, 54])


def test_b_frames_without_times_of_their_own_give_a_neighbour_at_worst():
    source = write_clip(Path("b-frames.avi"), 30, draw=numbered, **ENCODINGS["b-frames"])
    times = [frame.pts for frame in Recording(str(source))][:25]
    frames = frames_at(packets_of(source).read(0, 2), times, None)
    assert {number_in(bgr(frame)) - number for number, frame in enumerate(frames)} <= {0, 1}


def test_a_file_that_was_cut_between_keyframes_keeps_its_times():
    whole = write_clip(Path("whole.mp4"), 60, draw=numbered, **ENCODINGS["b-frames"])
    ffmpeg("-ss", 0.4, "-i", whole, "-c", "copy", "edit-list.mp4")
    ffmpeg("-i", whole, "-ss", 0.4, "-c", "copy", "-copyinkf", "headless.ts")
    check_frames("edit-list.mp4", [0, 5, 30])
    check_frames("headless.ts", [0, 5, 30])


def test_a_clip_runs_across_a_folders_files_and_a_folder_of_pictures_has_evidence():
    for folder in ("day", "stills"):
        Path(folder).mkdir()
    write_clip(Path("day/1.mp4"), 30, draw=numbered)
    write_clip(Path("day/2.mp4"), 30, draw=lambda frame: numbered(30 + frame), **ENCODINGS["b-frames"])
    check_frames("day", [29, 30, 50])
    for frame in range(8):
        cv2.imwrite(f"stills/{frame}.jpg", numbered(frame))
    check_frames("stills", [0, 4, 7])


@pytest.mark.parametrize(("encoding", "tag"), [("h264", "avc1"), ("hevc", "hvc1")])
def test_a_clip_is_a_copy_that_starts_playing_at_once(encoding, tag):
    source = write_clip(Path("source.mp4"), 30, draw=numbered, **ENCODINGS[encoding])
    mp4.write_clip(Path("cut.mp4"), packets_of(source).read(0, 10), None, None)
    with av.open(source) as original, av.open("cut.mp4") as copy:
        assert copy.streams.video[0].codec_context.codec_tag == tag
        assert copy.duration == pytest.approx(original.duration, abs=1000)
        assert list(map(bytes, copy.demux())) == list(map(bytes, original.demux()))
    content = Path("cut.mp4").read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")


def test_evidence_is_upright_and_in_its_true_shape(clip):
    segments = packets_of(write_turned(clip, Path("turned.mp4"), 1)).read(0, 0.2)
    (frame,) = frames_at(segments, [0], 1 / 3)
    assert bgr(frame).shape == (3 * HEIGHT, HEIGHT, 3)
    mp4.write_clip(Path("cut.mp4"), segments, 1 / 3, None)
    again = next(iter(Recording("cut.mp4")))
    assert again.size == (WIDTH, HEIGHT) and again.display_size == (3 * HEIGHT, HEIGHT)


def test_a_decoder_that_takes_over_leaves_no_frame_twice():
    def segment(first, last):
        packets = [TimedPacket(pts, pts % 10 == 0, b"") for pts in range(first, last)]
        return Segment(StreamHeader("h264"), packets)

    parts = cut([segment(0, 24), segment(20, 50)], 15, 33)
    assert [each.pts for each in itertools.chain(*(part.packets for part in parts))] == list(range(10, 34))
    assert cut([segment(0, 24)], 30, 40) == []
