"""Measures `tracklane specialise`: the HOTA and speed of a student, beside its teacher and YOLOX-Nano.

The student learns from the start of a labelled video, and each model then tracks the rest.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.compare import count_frames
from benchmarks.halves import cut
from benchmarks.measure import measure
from benchmarks.peers import DATA, score
from tracklane.engines import DEFAULT_MODEL

TRAINING_FRAMES = {"PETS09-S2L1": 392, "MOT16-09": 270}
"""How many frames from the start of each video the student learns from."""
TRACKLANE = sys.executable, "-P", "-m", "tracklane"


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", choices=TRAINING_FRAMES)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--minutes", default="30")
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="where the student is kept; one that is there is used"
    )
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--copies", type=int, default=1, help="how many cameras play the rest of the video")
    return parser.parse_args()


def make_student(footage, out, minutes):
    """Runs `tracklane specialise` unless `out` holds a student already, and prints the student's report."""
    if not (out / "manifest.json").exists():
        options = ["--out", out, "--classes", "person", "--minutes", minutes]
        cost = measure([*TRACKLANE, "specialise", footage, *options])
        print(f"Specialised in {cost.seconds / 60:.1f} minutes and {cost.peak_megabytes:.0f} MB.")
    print((out / "report.json").read_text(), flush=True)


def main():
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        video = arguments.data / f"video/{arguments.video}.mp4"
        start, rest, labels = cut(video, TRAINING_FRAMES[arguments.video], scratch)
        student = arguments.keep or scratch / "student"
        make_student(start, student, arguments.minutes)
        models = {
            "teacher": [DEFAULT_MODEL],
            "student": [student],
            "student, no guard": [student, "--no-guard"],
            "YOLOX-Nano": [arguments.data / "models/yolox_nano.onnx"],
        }
        cameras = [f"copy{number}={rest}" for number in range(arguments.copies)]
        run = [*TRACKLANE, "run", *cameras, "--classes", "person", "--state-dir", scratch / "state"]
        commands = {
            name: [*run, "--out", scratch / name, "--model", *model] for name, model in models.items()
        }
        for name in ("student", "YOLOX-Nano"):
            measure(commands[name])  # Compiles the engines, the teacher's too.
        rounds = [
            {name: measure(command).seconds for name, command in commands.items()}
            for _ in range(arguments.repeats)
        ]
        results = [scratch / name / "copy0.jsonl" for name in models]
        scores = score((labels, file) for file in results)
        teacher_hota = scores[0]["HOTA"]
        for name, file, metrics in zip(models, results, scores, strict=False):
            median_seconds = statistics.median(seconds[name] for seconds in rounds)
            fps = arguments.copies * count_frames(file) / median_seconds
            speed_ups = ", ".join(f"{seconds['teacher'] / seconds[name]:.1f}" for seconds in rounds)
            suspensions = file.with_suffix(".events.jsonl").read_text().count("student_suspended")
            print(
                f"{name}: HOTA {metrics['HOTA']:.1f} ({metrics['HOTA'] / teacher_hota:.1%}), "
                f"{fps:.1f} frames/s ({speed_ups} times), {suspensions} suspensions"
            )


if __name__ == "__main__":
    main()
