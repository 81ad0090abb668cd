"""Scores and times the tracker beside those of the `trackers` package, on the same stored detections."""

import argparse
import configparser
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from peers import DATA, ask_peer, score

from tracklane.engines.manifest import Thresholds
from tracklane.pipeline.outputs.mot_text import read_detections
from tracklane.pipeline.tracking.replay import replay

PEERS = ("SORTTracker", "ByteTrackTracker", "OCSORTTracker", "BoTSORTTracker")


class Sequence(NamedTuple):
    folder: Path
    fps: float
    frames: int

    @classmethod
    def read(cls, folder):
        facts = configparser.ConfigParser()
        facts.read(folder / "seqinfo.ini")
        return cls(folder, facts.getfloat("Sequence", "frameRate"), facts.getint("Sequence", "seqLength"))


def our_seconds(sequences):
    stored = [(read_detections(each.folder / "det.txt"), each.fps) for each in sequences]
    began = time.perf_counter()
    for rows, fps in stored:
        replay(rows, fps, Thresholds(weak=0.1, confident=0.6, certain=0.7, nms_iou=1))
    return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA / "mot17", help="a folder of sequences")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    sequences = [Sequence.read(path.parent) for path in sorted(arguments.data.glob("*/det.txt"))]
    if not sequences:
        parser.error(f"{arguments.data} holds no NAME/det.txt")
    with tempfile.TemporaryDirectory() as scratch:

        def jobs(who):
            return [
                (s.folder / "det.txt", s.fps, Path(scratch, f"{who}-{s.folder.name}.txt")) for s in sequences
            ]

        began = time.perf_counter()
        for detections, fps, out in jobs("Tracklane"):
            command = [sys.executable, "-P", "-m", "tracklane", "track", detections, "--fps", str(fps)]
            subprocess.run([*command, "--out", out], check=True, capture_output=True)
        print(f"`tracklane track` takes {(time.perf_counter() - began) / len(sequences):.2f} s a sequence.")
        rounds = [
            {"Tracklane": our_seconds(sequences)}
            | {peer: ask_peer("peer_tracker.py", peer, *sum(jobs(peer), ())) for peer in PEERS}
            for _ in range(arguments.repeats)
        ]
        print(f"{'':17} HOTA  IDF1  ms/frame  x ours ", *(each.folder.name for each in sequences))
        for who in rounds[0]:
            *each, combined = score((found.with_name("gt.txt"), out) for found, _, out in jobs(who))
            cost = 1000 * statistics.median(times[who] for times in rounds) / sum(s.frames for s in sequences)
            ratio = statistics.median(times[who] / times["Tracklane"] for times in rounds)
            figures = f"{combined['HOTA']:.1f}  {combined['IDF1']:.1f}  {cost:8.3f}  {ratio:6.1f} "
            print(f"{who:17}", figures, *(f"{scores['HOTA']:8.1f}" for scores in each))


if __name__ == "__main__":
    main()
