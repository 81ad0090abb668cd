"""Specialises on a labelled video's start, and runs its rest with the student, its teacher and a peer."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from compare import count_frames
from halves import cut
from measure import measure
from peers import DATA, score

from tracklane.engines import DEFAULT_MODEL

FIRST_FRAMES = {"PETS09-S2L1": 392, "MOT16-09": 270}
TRACKLANE = sys.executable, "-P", "-m", "tracklane"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", choices=FIRST_FRAMES)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--minutes", default="30")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="for the student; one that is there is used")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--copies", type=int, default=1, help="of the rest, as so many cameras")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        first, rest, labels = cut(
            arguments.data / f"video/{arguments.video}.mp4", FIRST_FRAMES[arguments.video], scratch
        )
        student = arguments.keep or scratch / "student"
        if not (student / "manifest.json").exists():
            cost = measure(
                [
                    *TRACKLANE,
                    "specialise",
                    first,
                    "--out",
                    student,
                    "--classes",
                    "person",
                    "--minutes",
                    arguments.minutes,
                ]
            )
            print(f"Specialised in {cost.seconds / 60:.1f} minutes and {cost.peak_megabytes:.0f} MB.")
        print((student / "report.json").read_text(), flush=True)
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
        scores = score((labels, each) for each in results)
        for name, file, scored in zip(models, results, scores, strict=False):
            rate = arguments.copies * count_frames(file) / statistics.median(each[name] for each in rounds)
            ratios = ", ".join(f"{each['teacher'] / each[name]:.1f}" for each in rounds)
            share = scored["HOTA"] / scores[0]["HOTA"]
            suspensions = file.with_suffix(".events.jsonl").read_text().count("student_suspended")
            print(
                f"{name}: HOTA {scored['HOTA']:.1f} ({share:.1%}), {rate:.1f} frames/s ({ratios} times), "
                f"{suspensions} suspensions"
            )


if __name__ == "__main__":
    main()
