"""Measures the CPU that live cameras need with and without being ready for clips, while no event wants one.

Needs `scripts/setup dev`, for the RTSP server. Give it a still video to see that its frames stay undecoded.
"""

import argparse
import os
import statistics
import tempfile
from pathlib import Path

import yaml

from benchmarks.live_cameras import try_tracklane
from benchmarks.peers import DATA, HERE
from tests.support.servers import publishing, rtsp_server

CONTESTANTS = {
    "--history off": {"history": "off"},
    "with a history": {},
    "ready for clips": {"defaults": {"evidence": {"clip": True}}},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--video", default=str(DATA / "video/MOT16-09.mp4"))
    parser.add_argument("--model", default=str(DATA / "models/yolox_nano.onnx"))
    parser.add_argument("--cameras", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=17.5, help="best a multiple of the video's length")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    os.environ["PATH"] += f"{os.pathsep}{HERE.parent / '.tools/bin'}"
    cores = {who: [] for who in CONTESTANTS}
    with (
        tempfile.TemporaryDirectory() as folder,
        rtsp_server(Path(folder)) as server,
        publishing(arguments.video, url := f"{server}/camera"),
    ):
        for _ in range(arguments.rounds):
            for who, settings in CONTESTANTS.items():
                scratch = Path(tempfile.mkdtemp(dir=folder))
                (config := scratch / "config.yaml").write_text(yaml.safe_dump(settings))
                options = ["--model", arguments.model, "--config", config]
                run = try_tracklane(
                    HERE.parent, [url], arguments.cameras, scratch, arguments.seconds, options
                )
                print(f"{who}: {run}", flush=True)
                cores[who].append(run.cores)
    plain = statistics.median(cores["with a history"])
    for who, each in cores.items():
        median = statistics.median(each)
        print(f"{who}: {median:.3f} cores, {median / plain:.3f} of the default")


if __name__ == "__main__":
    main()
