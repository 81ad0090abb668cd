"""Tracks small scenes that are pasted into large pictures, and counts the crops that distractions cause."""

import argparse
import functools
import tempfile
from pathlib import Path

import msgspec

import tracklane
from benchmarks.far_scenes import (
    DISTRACTIONS,
    SCENES,
    SIZES,
    Inset,
    labels_of,
    write_distraction,
    write_scene,
)
from benchmarks.peers import DATA
from tests.support.hota import hota, tracks_in
from tracklane.engines.store import get_bundle
from tracklane.pipeline.domain.cameras import CameraOptions
from tracklane.pipeline.video.recording import Recording
from tracklane.pipeline.video.selection import select_frames

LABELLED = "MOT16-09", "MOT16-11-start", "PETS09-S2L1", "TUD-Campus"


def score(video, labels, model):
    """Returns the HOTA of the people in a video."""
    results = tracklane.track(video, model, classes=["person"])
    return hota((labels, tracks_in(msgspec.to_builtins(result.message) for result in results)))


def crops_in(video, model):
    spec = get_bundle(model).manifest.input
    frames = select_frames(Recording(str(video), 2, spec), CameraOptions(), crop_input=lambda: spec)
    crops = [len(each.crops) for each in frames if each.detect]
    return f"{sum(crops)} crops in {len(crops)} detected frames"


def made(path, write):
    if not path.exists():
        write(path)
    return path


def report_scene(name, data, folder, model):
    """Prints a scene's HOTA, beside that of its inset video alone at full size."""
    scene = SCENES[name]
    alone = scene._replace(size=SIZES[scene.video], insets=[Inset(1, 0, 0)], filters="null", turned=False)
    video = made(folder / f"{name}.mp4", lambda path: write_scene(scene, data, path))
    scores = ""
    if (labels := labels_of(scene, data)) is not None:
        clean = made(folder / f"{name}.alone.mp4", lambda path: write_scene(alone, data, path))
        alone_hota = score(clean, labels_of(alone, data), model)
        scores = f"HOTA {score(video, labels, model):.1f}, alone {alone_hota:.1f}; "
    print(f"{name:18}{scores}{crops_in(video, model)}", flush=True)


def main():
    everything = [*SCENES, *DISTRACTIONS, *LABELLED]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=everything, help=f"some of {', '.join(everything)}")
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--model", default=str(DATA / "models/yolox_nano.onnx"))
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the videos for the next run")
    arguments = parser.parse_args()
    data, model = arguments.data, arguments.model
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for name in arguments.names:
            if name in SCENES:
                report_scene(name, data, folder, model)
                continue
            video = data / f"video/{name}.mp4"
            if name in DISTRACTIONS:
                video = made(folder / f"{name}.mp4", functools.partial(write_distraction, name, data))
            print(f"{name:18}{crops_in(video, model)}", flush=True)


if __name__ == "__main__":
    main()
