"""Runs Tracklane beside the baseline loop on the same videos, and prints speed, quality and cost."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.measure import measure
from benchmarks.peers import DATA, HERE, peer_command, score
from tracklane.engines import DEFAULT_MODEL
from tracklane.engines.store import get_bundle

STAGES = ("decoder", "inference", "tracker", "redis", "main")
_HEVC = "-c:v libx265 -preset veryfast -b:v 3M -g 60 -x265-params log-level=none"


class Case(NamedTuple):
    family: str
    video: str
    copies: int = 1
    strides: tuple[int, ...] = ()
    """At which the baseline runs too, in one round, besides every frame."""
    hevc: bool = False

    def __str__(self):
        return f"{self.family} {self.video}{' hevc' * self.hevc} x{self.copies}"


CASES = [
    Case("yolox", "MOT16-09", 8, (2, 3, 6)),
    Case("yolox", "MOT16-11-start", 8, (2, 3, 6)),
    Case("yolox", "MOT16-09", 2, hevc=True),
    Case("yolox", "PETS09-S2L1", 2),
    *(Case("detr", video) for video in ("MOT16-09", "MOT16-11-start", "PETS09-S2L1")),
    Case("detr", "MOT16-09", hevc=True),
]


def count_frames(results):
    """Refuses results that are not every frame once and in order."""
    numbers = [json.loads(line)["frame"] for line in results.read_text().splitlines()]
    if numbers != list(range(len(numbers))):
        raise SystemExit(f"{results} does not hold every frame once, in order")
    return len(numbers)


def commands_for(case, video, data, scratch):
    """By contestant. Each writes its results to a folder of its name."""
    model = DEFAULT_MODEL if case.family == "detr" else str(data / "models/yolox_nano.onnx")
    graph = get_bundle(model).graph if case.family == "detr" else model
    cameras = [f"copy{number}={video}" for number in range(case.copies)]
    tracklane = [sys.executable, "-P", "-m", "tracklane", "run", "--model", model, "--backend", "openvino"]
    tracklane += ["--classes", "person", "--state-dir", scratch / "state", "--out", scratch / "tracklane"]
    measure([*tracklane, cameras[0]])  # Compiles the engine, and brings the video into the page cache.
    loops = {
        f"stride {stride}": peer_command(
            "baseline_loop.py", case.family, graph, scratch / f"stride {stride}", *cameras, "--stride", stride
        )
        for stride in (1, *case.strides)
    }
    floor = [sys.executable, HERE / "decode_only.py", *[video] * case.copies]
    return {"tracklane": [*tracklane, *cameras], **loops, "decode only": floor}


def compare(case, data, repeats, scratch):
    video, labels = (data / "video" / f"{case.video}{suffix}" for suffix in (".mp4", ".gt.txt"))
    if case.hevc:
        original, video = video, scratch / "hevc.mp4"
        subprocess.run(["ffmpeg", "-v", "error", "-i", original, *_HEVC.split(), video], check=True)
    commands = commands_for(case, video, data, scratch)
    once = {f"stride {stride}" for stride in case.strides}
    rounds = [
        {name: measure(command) for name, command in commands.items() if not (number and name in once)}
        for number in range(repeats)
    ]

    results = {who: sorted((scratch / who).glob("copy*[0-9].jsonl")) for who in commands}
    frames, *others = {sum(map(count_frames, files)) for files in results.values() if files}
    if others:
        raise SystemExit(f"the contestants gave different numbers of frames: {frames}, {others}")
    for who in commands:
        ran = [each for each in rounds if who in each]
        cost = sorted((each[who] for each in ran), key=lambda cost: cost.seconds)[len(ran) // 2]
        ratios = [each["stride 1"].seconds / each[who].seconds for each in ran]
        quality = score([(labels, results[who][-1])])[0]["HOTA"] if results[who] else None
        stages = (f"{1000 * cost.cpu_seconds[stage] / frames:.2f}" for stage in STAGES)
        ratio = f"{statistics.median(ratios):.2f} ({min(ratios):.1f}-{max(ratios):.1f})"
        rate = frames / cost.seconds
        row(
            case,
            who,
            f"{rate:.1f}",
            ratio,
            f"{quality:.1f}" if quality else "-",
            *stages,
            f"{cost.peak_megabytes:.0f}",
        )
        yield {"case": str(case), "who": who, "rate": rate, "hota": quality}


def row(case, who, *figures):
    widths = (8, 17, 5, *[9] * len(STAGES), 7)
    cells = (f"{figure:>{width}}" for figure, width in zip(figures, widths, strict=True))
    print(f"{case!s:26} {who:11}", *cells, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA, help="see the docs")
    parser.add_argument("--only", default="", help="run the cases whose name holds this text")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--plot", type=Path, metavar="SVG", help="draw quality against speed")
    arguments = parser.parse_args()
    if not (arguments.data / "video").is_dir():
        parser.error(f"{arguments.data} has no video folder; docs/performance.md says what --data needs")
    print("The five columns from `decoder` on are CPU milliseconds per frame.")
    row("case", "", "frames/s", "x stride 1", "HOTA", *STAGES, "peak MB")
    points = []
    for case in CASES:
        if arguments.only in str(case):
            with tempfile.TemporaryDirectory() as scratch:
                measured = list(compare(case, arguments.data, arguments.repeats, Path(scratch)))
            points += measured if case.strides else []
    if arguments.plot:
        subprocess.run(
            peer_command("plot.py", arguments.plot), input=json.dumps(points), text=True, check=True
        )


if __name__ == "__main__":
    main()
