"""The HOTA of the whole pipeline, from decoding to the files of results, does not fall."""

from tests.support.commands import read_lines, tracklane
from tests.support.hota import hota, read_labels, tracks_in

VIDEOS = ("TUD-Campus", "MOT16-11-start")
"""One from a fixed camera, and one from a camera that is carried."""


def test_hota_with_yolox_nano(shared_data, yolox):
    folder = shared_data / "video"
    sources = [folder / f"{name}.mp4" for name in VIDEOS]
    tracklane("run", *sources, "--model", yolox.folder, "--classes", "person", "--out", "out")
    videos = [
        (read_labels(folder / f"{name}.gt.txt"), tracks_in(read_lines(f"out/{name}.jsonl")))
        for name in VIDEOS
    ]
    # The bar leaves room for CPUs that compute in another precision.
    assert hota(*videos) > 49.4
