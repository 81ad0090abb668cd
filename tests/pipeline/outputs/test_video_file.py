"""An annotated video looks as the same drawing on the RGB picture does, whatever form its source has."""

import av
import cv2
import numpy as np
import pytest
from av.video.reformatter import VideoReformatter

from tracklane.engines.manifest import Size
from tracklane.pipeline.domain.messages import FrameMessage, TrackedObject
from tracklane.pipeline.domain.shapes import Line, Shapes
from tracklane.pipeline.outputs.canvas import RgbCanvas, YuvCanvas
from tracklane.pipeline.outputs.drawing import Annotator
from tracklane.pipeline.outputs.video_file import FrameCopier, VideoFile
from tracklane.pipeline.video.frames import DecodedPicture, Frame

SHAPES = Shapes({"gate": Line(((0.8, 0), (0.7, 1)))})


def source_frame(pixel_format="yuv420p", matrix="ITU601", scale="MPEG", turns=0, size=(180, 320)):
    """Returns a frame of four strong colours, which a wrong matrix or range would change."""
    colours = np.array([[[230, 20, 20], [20, 200, 20]], [[10, 10, 10], [40, 60, 240]]], np.uint8)
    rgb = av.VideoFrame.from_ndarray(
        cv2.resize(colours, size[::-1], interpolation=cv2.INTER_NEAREST), "rgb24"
    )
    if pixel_format != "rgb24":
        rgb = rgb.reformat(format=pixel_format, dst_colorspace=matrix, dst_color_range=scale)
    return Frame(DecodedPicture(rgb, Size(*size), turns, 0.0), 0.0, first=True, reordered=False)


def draw(canvas):
    objects = [
        TrackedObject(7, "car", 0.9, [31, 41, 120, 130]),
        TrackedObject(8, "bus", 0.9, [-20, 140, 60, 400]),
    ]
    Annotator(SHAPES).paint(canvas, FrameMessage(1, "a", "r", 0, 0.0, 0.0, 320, 180, "m", 0, objects))


def written(frames):
    copier = FrameCopier()
    with VideoFile("out.mp4") as file:
        for number, frame in enumerate(frames):
            draw(YuvCanvas(picture := copier.copy(frame)))
            file.write(picture, number / 25)
    with av.open("out.mp4") as video:
        assert video.streams.video[0].codec_context.pix_fmt == "yuv420p"
        return [each.to_ndarray(format="rgb24") for each in video.decode(video=0)]


def assert_looks_like(picture, frame):
    plain = frame.scaled(VideoReformatter(), Size(*picture.shape[:2]), "rgb24").copy()
    draw(RgbCanvas(expected := plain.copy()))
    error, drawn = np.abs(picture.astype(int) - expected).max(axis=2), (expected != plain).any(axis=2)
    assert np.median(error[~drawn]) <= 4 and np.percentile(error[~drawn], 80) <= 8
    assert drawn.any() and np.median(error[drawn]) <= 30


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"matrix": "ITU709"},
        {"scale": "JPEG"},
        {"pixel_format": "yuvj422p", "scale": "JPEG"},
        {"pixel_format": "yuv420p10le", "matrix": "ITU709"},
        {"pixel_format": "rgb24", "size": (181, 321)},
        {"turns": 1},
        {"turns": 2},
        {"turns": 3},
    ],
    ids=str,
)
def test_the_video_shows_the_source_and_the_drawing_in_their_true_colours(form):
    frame = source_frame(**form)
    before = [bytes(plane) for plane in frame.image.planes]
    (picture,) = written([frame])
    assert picture.shape[:2] == tuple(side + side % 2 for side in frame.display_size)
    assert_looks_like(picture, frame)
    assert [bytes(plane) for plane in frame.image.planes] == before


def test_a_later_file_of_another_size_and_matrix_is_made_to_fit():
    frames = [source_frame(matrix="ITU709"), source_frame(size=(240, 352))]
    for picture, frame in zip(written(frames), frames, strict=True):
        assert picture.shape == (180, 320, 3)
        assert_looks_like(picture, frame)
