"""The share of frames that are detected in a minute of a video's first picture, as a camera would send it."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.peers import DATA
from tests.support.servers import ffmpeg

NOISE = "noise=alls=8:allf=t"
CLOCK = r"drawtext=text='2030-01-01 %{pts\:gmtime\:0\:%T}':fontsize=44:fontcolor=white:x=40:y=40"
CAMERA = "-frames:v 1800 -r 30 -c:v libx264 -preset veryfast -bf 0 -g 60 -b:v 4M"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--video", default=DATA / "video/MOT16-09.mp4")
parser.add_argument("--model", default=DATA / "models/yolox_nano.onnx")
arguments = parser.parse_args()
for name, filters in {"noise": NOISE, "noise and a clock": f"{NOISE},{CLOCK}"}.items():
    with tempfile.TemporaryDirectory() as folder:
        clip = Path(folder, "still.mp4")
        ffmpeg("-i", arguments.video, "-vf", f"loop=-1:1,{filters}", *CAMERA.split(), clip)
        command = [sys.executable, "-P", "-m", "tracklane", "run", clip, "--model", arguments.model]
        subprocess.run([*command, "--out", folder, "--state-dir", folder], check=True, capture_output=True)
        messages = list(map(json.loads, clip.with_suffix(".jsonl").read_text().splitlines()))
    detected = len({message["detected_frame"] for message in messages})
    print(f"With {name}: {detected} of {len(messages)} frames, {detected / len(messages):.1%}")
