"""Measures the CPU that recordings of mostly still 1080p scenes cost, beside decoding them and nothing more.

Each figure is the CPU time of a whole command with all of its processes, including start-up.
"""

import argparse
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.peers import DATA, HERE
from benchmarks.releases import tracklane_command
from tests.support.servers import ffmpeg
from tracklane.pipeline.video.recording import probe

_H264 = "-c:v libx264 -preset veryfast -bf 0 -g 50 -sc_threshold 0 -pix_fmt yuv420p"
ENCODINGS = {
    "h264": f"{_H264} -crf 25",
    "hevc": "-c:v libx265 -preset ultrafast -crf 28 "
    "-x265-params bframes=0:keyint=50:scenecut=0:open-gop=0:log-level=none",
    "cbr": f"{_H264} -b:v 4M -minrate 4M -maxrate 4M -bufsize 4M",
}
_HELD = "tpad=start=400:stop=400:start_mode=clone:stop_mode=clone"
_FIRST_PICTURE = "trim=end_frame=1,tpad=stop=1499:stop_mode=clone"
_CLOCK = r"drawtext=text='2030-01-01 %{pts\:gmtime\:0\:%T}':fontsize=44:fontcolor=white:x=40:y=40"
SCENES = {"quiet": _HELD, "still": _FIRST_PICTURE, "clock": f"{_FIRST_PICTURE},{_CLOCK}"}
CASES = ["quiet-h264", "quiet-hevc", "quiet-cbr", "still-h264", "still-hevc", "clock-h264"]


def clip_for(case, data, folder):
    """Returns a case's video in `folder`, after making it unless it is there."""
    scene, encoding = case.split("-")
    if not (path := folder / f"{case}.mp4").exists():
        filters = f"scale=1440:1080,pad=1920:1080:240:0,{SCENES[scene]},noise=alls=4:allf=t"
        ffmpeg("-i", data / "video/TUD-Campus.mp4", "-vf", filters, *ENCODINGS[encoding].split(), path)
    return path


def cpu_seconds(command):
    def so_far():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = so_far()
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
    return so_far() - before


def parser_for(description):
    """Returns a parser with the options that the benchmarks of still scenes share."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, default=DATA, help="see the docs")
    parser.add_argument("--model", default=DATA / "models/yolox_nano.onnx")
    parser.add_argument("--clips", type=Path, help="a folder in which to keep the videos, which take minutes")
    parser.add_argument("--against", type=Path, help="a checkout of another release, to run in turn")
    return parser


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--only", default="", help="run the cases whose name holds this text")
    parser.add_argument("--copies", type=int, default=8)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print("Milliseconds of CPU for a frame, and Tracklane's as a share of each other's.")
    for case in (each for each in CASES if arguments.only in each):
        with tempfile.TemporaryDirectory() as scratch:
            clip = clip_for(case, arguments.data, arguments.clips or Path(scratch))
            cameras = [f"copy{number}={clip}" for number in range(arguments.copies)]
            options = ["--model", arguments.model, "--classes", "person", "--out", scratch]
            commands = {"decoding alone": [sys.executable, HERE / "decode_only.py", *[clip] * len(cameras)]}
            for who, checkout in {"Tracklane": HERE.parent, "the other release": arguments.against}.items():
                if checkout:
                    run = [*tracklane_command(checkout), "run", *options, "--state-dir", Path(scratch, who)]
                    cpu_seconds([*run, cameras[0]])  # Compiles the engine and the tracker.
                    commands[who] = [*run, *cameras]
            rounds = [
                {who: cpu_seconds(command) for who, command in commands.items()}
                for _ in range(arguments.repeats)
            ]
            frames = probe(str(clip)).frames * len(cameras)
        for who in commands:
            milliseconds = 1000 * statistics.median(each[who] for each in rounds) / frames
            share = statistics.median(each["Tracklane"] / each[who] for each in rounds)
            print(f"{case:11} {who:18} {milliseconds:6.2f} {share:6.2f}", flush=True)


if __name__ == "__main__":
    main()
