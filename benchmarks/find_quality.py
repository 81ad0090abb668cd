"""Measures how often a crop from the first third of a labelled track finds its last third.

docs/appearance.md gives the protocol. `--learn` first trains an embedder on the tracker's own tracks.
"""

import argparse
import itertools
import logging
import tempfile
import time
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
from msgspec.structs import replace

from benchmarks.peers import DATA
from tests.support.finding import each_of, likenesses_of, read_people
from tracklane.engines.appearance import appearance_vector, unit
from tracklane.engines.backends import open_runner
from tracklane.engines.boxes import area, shared_area
from tracklane.engines.crop_model import CropModel
from tracklane.engines.detector import scale
from tracklane.engines.manifest import Size
from tracklane.engines.store import get_bundle
from tracklane.pipeline.crop_export.source import open_source
from tracklane.pipeline.domain.cameras import CameraOptions
from tracklane.pipeline.in_process.pipeline import track_camera
from tracklane.pipeline.supervisor.settings import CameraSettings
from tracklane.training.embedder.ranking import Found, ranks_of
from tracklane.training.embedder.task import EmbedderTask
from tracklane.training.embedder.tracks import Track, sample_tracks
from tracklane.training.train.job import Job
from tracklane.training.train.run import run_task

GALLERIES = [("PETS09-S2L1", "MOT16-09"), ("MOT16-11-start", "TUD-Campus")]
"""The videos of each gallery. An embedder learns only from the first's."""
PETS_RETURNS = [(1, 19), (2, 13), (3, 11), (4, 12), (5, 9), (6, 10), (8, 14, 15, 18)]
"""PETS09's labels give a person a new ID at each return. These IDs are one person each: model-labelled."""
MAX_COVERED = 0.25


def hsv_stripes(crop):
    """The baseline: HSV histograms of four stripes, over the middle three fifths of the width."""
    margin = crop.shape[1] // 5
    middle = cv2.resize(crop[:, margin : crop.shape[1] - margin], (32, 64), interpolation=cv2.INTER_AREA)
    stripes = np.split(cv2.cvtColor(middle, cv2.COLOR_RGB2HSV), 4)
    counts = [cv2.calcHist([each], [0, 1, 2], None, (8, 4, 4), [0, 180, 0, 256, 0, 256]) for each in stripes]
    return unit(np.sqrt(np.ravel(counts)))


def without_last_thirds(frames, people):
    """Takes out each tracked box that any labelled box of a last third covers by more than `MAX_COVERED`."""
    rows = np.concatenate([person.last_third for person in people])
    for frame in frames:
        boxes = rows[rows[:, 0] == frame.message.frame + 1, 2:6]
        corners = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
        kept = [
            each
            for each in frame.message.objects
            if (shared_area(box := np.array(each.box), corners) <= MAX_COVERED * area(box)).all()
        ]
        yield frame._replace(message=replace(frame.message, objects=kept))


def tracks_to_learn(videos, people, model):
    detector, tracks = get_bundle(str(model)), []
    for number, video in enumerate(videos):
        camera = open_source(str(video), CameraSettings(options=CameraOptions(classes=("person",))), detector)
        with closing(track_camera(camera, detector, "auto", None)) as frames:
            tracks += sample_tracks(without_last_thirds(frames, people[video.stem]), number)
    return tracks


def labelled_tracks(people):
    return [
        Track([scale(crop, Size(96, 48)) for crop in person.early], number, *person.early_frames)
        for number, video in enumerate(GALLERIES[0])
        for person in people[video]
    ]


def report(name, describe, people):
    print(name)
    for videos in GALLERIES:
        everyone = [person for video in videos for person in people[video]]
        likenesses = likenesses_of(everyone, describe)
        ranks = ranks_of(likenesses)
        parts = zip(videos, np.split(ranks, [len(people[videos[0]])]), strict=True)
        apart = ", ".join(f"{video} {Found.of(part).first:.1%}" for video, part in parts)
        print(f"  {len(everyone)} tracks: {Found.of(ranks)} ({apart})", flush=True)
        if videos[0] == "PETS09-S2L1":
            place = {person.id: number for number, person in enumerate(people[videos[0]])}
            for ids in PETS_RETURNS:
                for own, other in itertools.permutations(ids, 2):
                    likenesses[place[own], :, place[other]] = -np.inf
            print(f"    without a person's other visits: {Found.of(ranks_of(likenesses))}")


def report_embedder(name, model, people):
    bundle = get_bundle(str(model), task="embedder")
    with closing(open_runner(bundle)) as runner:
        embed = CropModel(bundle.manifest, runner).run
        report(f"{name} alone", embed, people)
        report(f"{name} with colours", lambda crops: each_of(appearance_vector)(crops, embed(crops)), people)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--embedder", action="append", default=[], help="Also measure this model.")
    parser.add_argument("--learn", type=int, metavar="EPOCHS", help="Also train one, and measure it.")
    parser.add_argument("--labelled", action="store_true", help="Learn from the labels' tracks instead.")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="One training for each.")
    parser.add_argument("--precision", choices=("fp32", "bf16"))
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("tracklane.training").setLevel(logging.INFO)
    videos = {name: arguments.data / f"video/{name}.mp4" for names in GALLERIES for name in names}
    people = {name: read_people(video, early_crops=32) for name, video in videos.items()}

    report("HSV histograms of four stripes", each_of(hsv_stripes), people)
    report("Colours", each_of(appearance_vector), people)
    crops = [crop for person in people["MOT16-09"] for crop in person.queries]
    began = time.process_time()
    each_of(appearance_vector)(crops)
    print(f"Colours take {1000 * (time.process_time() - began) / len(crops):.2f} ms a crop of MOT16-09.")
    for model in arguments.embedder:
        report_embedder(model, model, people)
    if arguments.learn:
        detector = arguments.data / "models/yolox_nano.onnx"
        learned = [videos[name] for name in GALLERIES[0]]
        tracks = labelled_tracks(people) if arguments.labelled else tracks_to_learn(learned, people, detector)
        print(f"Learning from {sum(len(each.crops) for each in tracks)} crops of {len(tracks)} tracks.")
        for seed in arguments.seeds:
            job = Job("embedder", Path(), epochs=arguments.learn, seed=seed, precision=arguments.precision)
            with tempfile.TemporaryDirectory() as out:
                run_task(lambda job=job: EmbedderTask(job, tracks), Path(out))
                report_embedder(f"Learned with seed {seed},", out, people)


if __name__ == "__main__":
    main()
