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

from benchmarks.peers import DATA, ask_peer, score
from tracklane.pipeline.outputs.mot_text import read_detections
from tracklane.pipeline.tracking.replay import replay
from tracklane.pipeline.tracking.score_scale import ScoreScale

OURS = "Tracklane"
PEERS = ("SORTTracker", "ByteTrackTracker", "OCSORTTracker", "BoTSORTTracker")


class Sequence(NamedTuple):
    """One MOTChallenge video: a folder with det.txt, gt.txt and seqinfo.ini."""

    folder: Path
    fps: float
    frames: int

    @classmethod
    def read(cls, folder):
        info = configparser.ConfigParser()
        info.read(folder / "seqinfo.ini")
        return cls(folder, info.getfloat("Sequence", "frameRate"), info.getint("Sequence", "seqLength"))

    @property
    def detections(self):
        return self.folder / "det.txt"

    @property
    def labels(self):
        return self.folder / "gt.txt"

    def tracks(self, tracker, scratch):
        """Returns the file in `scratch` for a tracker's results on this sequence."""
        return Path(scratch, f"{tracker}-{self.folder.name}.txt")


def time_command(sequences, scratch):
    """Writes our tracks with `tracklane track`, and returns the seconds taken, start-up included."""
    began = time.perf_counter()
    for sequence in sequences:
        command = [sys.executable, "-P", "-m", "tracklane", "track", sequence.detections]
        options = ["--fps", str(sequence.fps), "--out", sequence.tracks(OURS, scratch)]
        subprocess.run([*command, *options], check=True, capture_output=True)
    return time.perf_counter() - began


def time_ours(sequences):
    """Returns the seconds that our tracker alone takes over the sequences."""
    videos = [(read_detections(sequence.detections), sequence.fps) for sequence in sequences]
    began = time.perf_counter()
    for rows, fps in videos:
        replay(rows, fps, ScoreScale())
    return time.perf_counter() - began


def time_peer(peer, sequences, scratch):
    """Writes a peer's tracks, and returns the seconds that its tracker alone takes."""
    arguments = []
    for sequence in sequences:
        arguments += [sequence.detections, sequence.fps, sequence.tracks(peer, scratch)]
    return ask_peer("peer_tracker.py", peer, *arguments)


def print_table(rounds, sequences, scratch):
    """Prints each tracker's quality and median cost. Each round maps the trackers to their seconds."""
    frames = sum(sequence.frames for sequence in sequences)
    print(f"{'':17} HOTA  IDF1  ms/frame  x ours ", *(sequence.folder.name for sequence in sequences))
    for tracker in (OURS, *PEERS):
        *singly, combined = score((each.labels, each.tracks(tracker, scratch)) for each in sequences)
        milliseconds = 1000 * statistics.median(seconds[tracker] for seconds in rounds) / frames
        ratio = statistics.median(seconds[tracker] / seconds[OURS] for seconds in rounds)
        figures = f"{combined['HOTA']:.1f}  {combined['IDF1']:.1f}  {milliseconds:8.3f}  {ratio:6.1f} "
        print(f"{tracker:17}", figures, *(f"{scores['HOTA']:8.1f}" for scores in singly))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA / "mot17", help="a folder of sequences")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    sequences = [Sequence.read(path.parent) for path in sorted(arguments.data.glob("*/det.txt"))]
    if not sequences:
        parser.error(f"{arguments.data} holds no NAME/det.txt")
    with tempfile.TemporaryDirectory() as scratch:
        print(
            f"`tracklane track` takes {time_command(sequences, scratch) / len(sequences):.2f} s a sequence."
        )
        rounds = [
            {OURS: time_ours(sequences)} | {peer: time_peer(peer, sequences, scratch) for peer in PEERS}
            for _ in range(arguments.repeats)
        ]
        print_table(rounds, sequences, scratch)


if __name__ == "__main__":
    main()
