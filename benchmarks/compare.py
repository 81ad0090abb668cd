"""Runs Tracklane beside the baseline loop on the same videos, and prints speed, quality and cost."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import onnx

from benchmarks.measure import measure
from benchmarks.peers import DATA, HERE, peer_command, score
from tracklane.engines import DEFAULT_MODEL
from tracklane.engines.graphs.preset import quantised_graph
from tracklane.engines.preset import preset_file
from tracklane.engines.store import get_bundle

STAGES = ("decoder", "inference", "tracker", "outputs", "redis", "main")
LOOP, INT8_LOOP, FLOOR = "stride 1", "int8 loop", "decode only"
_MOT16 = ("MOT16-09", "MOT16-11-start")
_THINNING = 3
"""The 10 fps videos keep one frame in this many."""
_ENCODINGS = {
    "hevc": "-c:v libx265 -preset veryfast -b:v 3M -g 60 -x265-params log-level=none",
    "10fps": f"-vf framestep={_THINNING} -c:v libx264 -preset veryfast -crf 20 -bf 0 -g 20",
}


class Case(NamedTuple):
    family: str
    video: str
    copies: int = 1
    encoding: str = ""
    """A key of `_ENCODINGS`, or "" for the video as it is."""
    strides: tuple[int, ...] = ()
    """At which the baseline runs too, in one round, besides every frame."""

    def __str__(self):
        return " ".join(filter(None, [self.family, self.video, self.encoding, f"x{self.copies}"]))


CASES = [
    *(Case("yolox", video, 8, strides=(2, 3, 6)) for video in _MOT16),
    *(Case("yolox", video, 8, "hevc") for video in _MOT16),
    Case("yolox", "PETS09-S2L1", 2),
    *(Case("detr", video) for video in _MOT16),
    *(Case("detr", video, encoding="10fps") for video in _MOT16),
    Case("detr", "MOT16-09", encoding="hevc"),
    Case("detr", "PETS09-S2L1"),
]


def count_frames(results):
    """Refuses results that are not every frame once and in order."""
    numbers = [json.loads(line)["frame"] for line in results.read_text().splitlines()]
    if numbers != list(range(len(numbers))):
        raise SystemExit(f"{results} does not hold every frame once, in order")
    return len(numbers)


def seconds_of_a_copy(results):
    """Returns the time that the loop took for one video, without its start-up."""
    times = [json.loads(line)["published"] for line in results.read_text().splitlines()]
    return (times[-1] - times[0]) * len(times) / (len(times) - 1)


def footage_of(case, data, made):
    """Returns a case's video and labels. Those that are not in `data` are kept in the folder `made`."""
    original, labels = (data / "video" / f"{case.video}{suffix}" for suffix in (".mp4", ".gt.txt"))
    if not case.encoding:
        return original, labels
    video = made / f"{case.video}-{case.encoding}.mp4"
    if not video.exists():
        options = _ENCODINGS[case.encoding].split()
        subprocess.run(["ffmpeg", "-v", "error", "-i", original, *options, video], check=True)
    return video, thin_labels(labels, video.with_suffix(".txt")) if case.encoding == "10fps" else labels


def thin_labels(labels, out):
    """Writes the labels of the frames that a thinned video keeps, with their new numbers."""
    with out.open("w") as file:
        for row in labels.read_text().splitlines():
            frame, _, rest = row.partition(",")
            kept, offset = divmod(int(frame) - 1, _THINNING)
            if offset == 0:
                print(f"{kept + 1},{rest}", file=file)
    return out


def int8_graph(bundle, made):
    """Returns a file with the INT8 graph that Tracklane runs."""
    file = made / f"{bundle.manifest.name}-int8.onnx"
    if not file.exists():
        onnx.save(quantised_graph(bundle.graph, preset_file(bundle.manifest)), file)
    return file


def commands_for(case, video, options, made, scratch):
    """Returns each contestant's command. Each writes its results to a folder of its name in `scratch`."""
    model = DEFAULT_MODEL if case.family == "detr" else str(options.data / "models/yolox_nano.onnx")
    bundle = get_bundle(model)
    graph = bundle.graph if case.family == "detr" else model
    cameras = [f"copy{number}={video}" for number in range(case.copies)]
    tracklane = [sys.executable, "-P", "-m", "tracklane", "run", "--model", model, "--backend", "openvino"]
    tracklane += ["--classes", "person", "--state-dir", scratch / "state", "--out", scratch / "tracklane"]
    tracklane += ["--redis-port", options.redis_port] if options.redis_port else []
    measure([*tracklane, cameras[0]])  # Compiles the engine, and brings the video into the page cache.

    def loop(name, graph, stride=1):
        files = cameras[:1] if options.quick else cameras
        return peer_command(
            "baseline_loop.py", case.family, graph, scratch / name, *files, "--stride", stride
        )

    commands = {"tracklane": [*tracklane, *cameras], LOOP: loop(LOOP, graph)}
    if preset_file(bundle.manifest):
        commands[INT8_LOOP] = loop(INT8_LOOP, int8_graph(bundle, made))
    for stride in case.strides:
        commands[f"stride {stride}"] = loop(f"stride {stride}", graph, stride)
    return commands | {FLOOR: [sys.executable, HERE / "decode_only.py", *[video] * case.copies]}


def measure_all_copies(command, out, copies):
    """Measures a contestant. Each copy that it left out is charged the time of its first, less start-up."""
    cost = measure(command)
    results = results_in(out)
    if results and len(results) < copies:
        seconds = cost.seconds + (copies - len(results)) * seconds_of_a_copy(results[0])
        scaled = {stage: cpu * seconds / cost.seconds for stage, cpu in cost.cpu_seconds.items()}
        return cost._replace(seconds=seconds, cpu_seconds=scaled)
    return cost


def results_in(folder):
    return sorted(folder.glob("copy*[0-9].jsonl"))


def compare(case, options, made, scratch):
    video, labels = footage_of(case, options.data, made)
    commands = commands_for(case, video, options, made, scratch)
    once = {f"stride {stride}" for stride in case.strides}
    rounds = [
        {
            who: measure_all_copies(command, scratch / who, case.copies)
            for who, command in commands.items()
            if not (number and who in once)
        }
        for number in range(options.repeats)
    ]

    results = {who: results_in(scratch / who) for who in commands}
    lengths = {count_frames(file) for files in results.values() for file in files}
    if len(lengths) > 1 or len(results["tracklane"]) != case.copies:
        raise SystemExit(f"a copy is missing, or the contestants gave different numbers of frames: {lengths}")
    frames = lengths.pop() * case.copies
    for who in commands:
        ran = [each for each in rounds if who in each]
        cost = sorted((each[who] for each in ran), key=lambda cost: cost.seconds)[len(ran) // 2]
        ratios = [each[LOOP].seconds / each[who].seconds for each in ran]
        share = statistics.median(each[FLOOR].seconds / each[who].seconds for each in ran)
        quality = score([(labels, results[who][-1])])[0]["HOTA"] if results[who] else None
        rate = frames / cost.seconds
        row(
            case,
            who,
            f"{rate:.1f}",
            f"{statistics.median(ratios):.2f} ({min(ratios):.1f}-{max(ratios):.1f})",
            f"{share:.0%}",
            f"{quality:.1f}" if quality else "-",
            *(f"{1000 * cost.cpu_seconds.get(stage, 0) / frames:.2f}" for stage in STAGES),
            f"{cost.peak_megabytes:.0f}",
        )
        yield {"case": str(case), "who": who, "rate": rate, "hota": quality}


def row(case, who, *figures):
    widths = (8, 17, 11, 5, *[9] * len(STAGES), 7)
    cells = (f"{figure:>{width}}" for figure, width in zip(figures, widths, strict=True))
    print(f"{case!s:28} {who:11}", *cells, flush=True)


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA, help="see the docs")
    parser.add_argument("--only", default="", help="run the cases whose name holds this text")
    parser.add_argument("--copies", type=int, help="of each video, in place of each case's own number")
    parser.add_argument("--repeats", type=int, help="3 by default, or 1 with --quick")
    parser.add_argument("--quick", action="store_true", help="run the loop on one copy, and scale its time")
    parser.add_argument("--redis-port", type=int, help="for Tracklane's private Redis")
    parser.add_argument("--plot", type=Path, metavar="SVG", help="draw quality against speed")
    options = parser.parse_args()
    if not (options.data / "video").is_dir():
        parser.error(f"{options.data} has no video folder; docs/performance.md says what --data needs")
    options.repeats = options.repeats or (1 if options.quick else 3)
    return options


def main():
    options = parse_options()
    print("The six columns from `decoder` on are CPU milliseconds per frame.")
    row("case", "", "frames/s", "x stride 1", "of decoding", "HOTA", *STAGES, "peak MB")
    points = []
    with tempfile.TemporaryDirectory() as made:
        for case in CASES:
            if options.only in str(case):
                case = case._replace(copies=options.copies or case.copies)
                with tempfile.TemporaryDirectory() as scratch:
                    measured = list(compare(case, options, Path(made), Path(scratch)))
                points += measured if case.strides else []
    if options.plot:
        subprocess.run(peer_command("plot.py", options.plot), input=json.dumps(points), text=True, check=True)


if __name__ == "__main__":
    main()
