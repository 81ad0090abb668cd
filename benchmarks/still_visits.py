"""Shows which brief or small visitors to a still 1080p scene are found, and how soon on a live camera.

A real person is pasted into a picture of an empty room, at several heights and times.
"""

import itertools
import json
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np

import tracklane
from benchmarks.peers import HERE
from benchmarks.releases import tracklane_command
from benchmarks.still_scene import ENCODINGS, parser_for
from tests.support.servers import ffmpeg

RATE = 25


class Visit(NamedTuple):
    first: int
    frames: int
    height: int
    speed: int
    """Pixels a frame."""


VISITS = [  # Keyframes are 50 frames apart.
    Visit(110, 25, 300, 0),
    Visit(212, 15, 200, 6),
    Visit(300, 50, 140, 0),
    Visit(455, 40, 100, 2),
    Visit(605, 70, 70, 1),
    Visit(760, 25, 50, 0),
]
FRAMES = 850
PERSON_FRAME = 300


def cut_out_person(video, path):
    """Writes a visitor of the room as a picture with a transparent background."""
    with av.open(video) as container:
        frames = itertools.islice(container.decode(video=0), 0, PERSON_FRAME + 1, PERSON_FRAME)
        empty, visited = (frame.to_ndarray(format="bgr24") for frame in frames)
    changed = np.uint8(cv2.absdiff(empty, visited).max(axis=2) > 30)
    outline = max(cv2.findContours(changed, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0], key=cv2.contourArea)
    alpha = cv2.drawContours(np.zeros_like(changed), [outline], 0, 255, cv2.FILLED)
    left, top, width, height = cv2.boundingRect(outline)
    cv2.imwrite(path, np.dstack([visited, alpha])[top : top + height, left : left + width])


def write_scene(path, encoding, data):
    video, person = data / "video/one-by-one-person-detection.mp4", path.with_name("person.png")
    cut_out_person(video, person)
    room = f"[0]trim=end_frame=1,scale=1920:1080,fps={RATE},loop=-1:1,setpts=N/{RATE}/TB[v0]"
    cutouts = "".join(f"[p{number}]" for number in range(len(VISITS)))
    filters = [room, f"[1]split={len(VISITS)}{cutouts}"]
    for number, (first, frames, height, speed) in enumerate(VISITS):
        since = f"(t*{RATE}-{first})"
        place = f"x=300+{speed}*{since}:y=600:enable='between({since},-0.5,{frames - 0.5})'"
        filters.append(f"[p{number}]scale=-2:{height}[s{number}]")
        filters.append(f"[v{number}][s{number}]overlay={place}[v{number + 1}]")
    filters.append(f"[v{len(VISITS)}]noise=alls=4:allf=t")
    inputs = "-i", video, "-i", person
    ffmpeg(*inputs, "-filter_complex", ";".join(filters), "-frames:v", FRAMES, *encoding.split(), path)


def first_report(visit, messages):
    """Returns the first message with an object that came during a visit, or None."""
    before = {each["id"] for each in messages[visit.first - 1]["objects"]}
    during = messages[visit.first : visit.first + visit.frames + RATE // 2]
    return next((each for each in during if {item["id"] for item in each["objects"]} - before), None)


def as_recording(run, clip, scratch):
    subprocess.run([*run, f"c={clip}", "--out", scratch], check=True, stdout=subprocess.DEVNULL)
    messages = list(map(json.loads, (scratch / "c.jsonl").read_text().splitlines()))
    return ["found" if first_report(visit, messages) else "-" for visit in VISITS]


def as_live(run, clip):
    """Returns the seconds from each visit's first packet until a client has the object."""
    messages = []
    with subprocess.Popen([*run, f"c={clip}", "--loop"], stdout=subprocess.PIPE, text=True) as process:
        try:
            for message in tracklane.Client(process.stdout.readline().split()[1]).tracks(start="oldest"):
                objects = [{"id": each.id} for each in message.objects]
                messages.append({"time": message.time, "read": time.time(), "objects": objects})
                if len(messages) == FRAMES:
                    break
        finally:
            process.terminate()
            process.communicate()
    reports = [(messages[visit.first], first_report(visit, messages)) for visit in VISITS]
    return [f"{report['read'] - first['time']:.2f} s" if report else "-" for first, report in reports]


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--live", action="store_true", help="also play each video as a live camera")
    arguments = parser.parse_args()

    def row(name, cells):
        print(f"{name:26}", *(f"{cell:>14}" for cell in cells), flush=True)

    row("", (f"{visit.height} px, {visit.frames / RATE:.1f} s" for visit in VISITS))
    for name, encoding in ENCODINGS.items():
        with tempfile.TemporaryDirectory() as folder:
            scratch = Path(folder)
            if not (clip := (arguments.clips or scratch) / f"visits-{name}.mp4").exists():
                write_scene(clip, encoding, arguments.data)
            for who, checkout in {"Tracklane": HERE.parent, "the other release": arguments.against}.items():
                if checkout:
                    run = [*tracklane_command(checkout), "run", "--model", arguments.model]
                    run += ["--classes", "person", "--state-dir", scratch / who]
                    row(f"{name}, {who}", as_recording(run, clip, scratch))
                    if arguments.live and checkout == HERE.parent:
                        row(f"{name}, live", as_live(run, clip))


if __name__ == "__main__":
    main()
