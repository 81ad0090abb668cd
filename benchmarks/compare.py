"""Runs Tracklane beside the baseline loop on the same videos, and prints speed, quality and cost."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import venv
from pathlib import Path
from typing import NamedTuple

from measure import measure

from engines import DEFAULT_MODEL
from engines.store import get_bundle

HERE = Path(__file__).resolve().parent
PEERS = HERE.parent / ".venv-peers"
STAGES = ("decoder", "inference", "tracker", "redis", "main")


class Case(NamedTuple):
    family: str
    video: str
    copies: int = 1

    def __str__(self):
        return f"{self.family} {self.video} x{self.copies}"


CASES = [
    Case("yolox", "MOT16-09", 6),
    Case("yolox", "MOT16-11-start", 12),
    Case("yolox", "PETS09-S2L1", 6),
    *(Case("detr", video) for video in ("MOT16-09", "MOT16-11-start", "PETS09-S2L1", "TUD-Campus")),
]


def peer_python():
    python = PEERS / "bin/python"
    if not python.exists():
        venv.create(PEERS, with_pip=True)
    subprocess.run([python, "-m", "pip", "install", "-qqq", "-r", HERE / "peer_requirements.txt"], check=True)
    return python


def count_frames(results):
    """Refuses results that are not every frame once and in order."""
    numbers = [json.loads(line)["frame"] for line in results.read_text().splitlines()]
    if numbers != list(range(len(numbers))):
        raise SystemExit(f"{results} does not hold every frame once, in order")
    return len(numbers)


def compare(case, data, python, repeats, scratch):
    video, labels = (data / "video" / f"{case.video}{suffix}" for suffix in (".mp4", ".gt.txt"))
    model = DEFAULT_MODEL if case.family == "detr" else str(data / "models/yolox_nano.onnx")
    graph = get_bundle(model).graph if case.family == "detr" else model
    names = [f"copy{number}" for number in range(case.copies)]
    cameras = [f"{name}={video}" for name in names]
    tracklane = [sys.executable, "-P", "-m", "tracklane", "run", "--model", model, "--backend", "openvino"]
    tracklane += ["--classes", "person", "--state-dir", scratch / "state", "--out", scratch / "tracklane"]
    commands = {
        "baseline": [python, HERE / "baseline_loop.py", case.family, graph, scratch / "baseline", *cameras],
        "tracklane": [*tracklane, *cameras],
        "decode only": [sys.executable, HERE / "decode_only.py", *[video] * case.copies],
    }
    measure([*tracklane, cameras[0]])  # Compiles the engine, and brings the video into the page cache.
    rounds = [{name: measure(command) for name, command in commands.items()} for _ in range(repeats)]

    results = {who: [scratch / who / f"{name}.jsonl" for name in names] for who in ("baseline", "tracklane")}
    frames, also_frames = (sum(map(count_frames, files)) for files in results.values())
    if frames != also_frames:
        raise SystemExit(f"the baseline gave {frames} frames and Tracklane {also_frames}")
    for who in commands:
        cost = sorted((each[who] for each in rounds), key=lambda cost: cost.seconds)[repeats // 2]
        ratios = [each["baseline"].seconds / each[who].seconds for each in rounds]
        quality = "-"
        if who in results:
            scores = subprocess.check_output([python, HERE / "hota.py", labels, *results[who]])
            quality = f"{statistics.mean(json.loads(scores)):.1f}"
        stages = (f"{1000 * cost.cpu_seconds[stage] / frames:.2f}" for stage in STAGES)
        ratio = f"{statistics.median(ratios):.1f} ({min(ratios):.1f}-{max(ratios):.1f})"
        row(case, who, f"{frames / cost.seconds:.0f}", ratio, quality, *stages, f"{cost.peak_megabytes:.0f}")


def row(case, who, *figures):
    widths = (8, 15, 5, *[9] * len(STAGES), 7)
    cells = (f"{figure:>{width}}" for figure, width in zip(figures, widths, strict=True))
    print(f"{case!s:26} {who:11}", *cells, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=HERE.parent.parent / "shared/data", help="see the docs")
    parser.add_argument("--only", default="", help="run the cases whose name holds this text")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if not (arguments.data / "video").is_dir():
        parser.error(f"{arguments.data} has no video folder; docs/benchmarks.md says what --data needs")
    python = peer_python()
    print("The five columns from `decoder` on are CPU milliseconds per frame.")
    row("case", "", "frames/s", "x baseline", "HOTA", *STAGES, "peak MB")
    for case in CASES:
        if arguments.only in str(case):
            with tempfile.TemporaryDirectory() as scratch:
                compare(case, arguments.data, python, arguments.repeats, Path(scratch))


if __name__ == "__main__":
    main()
