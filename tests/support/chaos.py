"""Kills and pauses workers at random, and then audits all that was published."""

import contextlib
import json
import random
import signal
import time
from collections import Counter, defaultdict
from itertools import pairwise
from typing import NamedTuple

from tests.support.commands import read_stream, with_label
from tests.support.fleet import Fleet
from tests.support.patches import FRAMES, RATE, overlap, red_box
from tests.support.servers import ffmpeg, publishing, redis_server, rtsp_server, wait_for
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.heartbeats import STAGES

RTSP_CAMERAS = ("north", "south", "east")
_RECORDING_FRAMES = 25 * FRAMES
_READ_A_TICK, _TICK_SECONDS = 5, 0.05
"""The recording is held to this pace by its consumer, so that it is under way at every fault."""


class Fault(NamedTuple):
    role: str
    killed: bool
    began: float
    ended: float
    cameras: frozenset
    """Those that a decoder held."""


class Audit(NamedTuple):
    faults: Counter
    frames: int
    recordings: int
    gaps: list
    """Seconds of a live camera that went with a decoder that was killed or paused."""
    violations: list


class Chaos:
    def __init__(self, fleet, recording, seed):
        self._fleet, self._recording, self._random = fleet, recording, random.Random(seed)
        self.faults, self.runs = [], defaultdict(list)
        self._later, self._paused = [], set()

    def strike(self, count, mean_seconds):
        for _ in range(count):
            role, killed = self._random.choice(STAGES), self._random.random() < 0.6
            which, seconds = self._random.randrange(2), self._random.uniform(0.1, 2 if killed else 8)
            while not (targets := [each for each in self._fleet.workers[role] if each not in self._paused]):
                self.wait(_TICK_SECONDS)
            self._strike(role, targets[which % len(targets)], killed, seconds)
            self.wait(self._random.uniform(0, 2 * mean_seconds))
        while self._later:
            self.wait(_TICK_SECONDS)

    def wait(self, seconds):
        deadline = time.time() + seconds
        while time.time() < deadline:
            for job in [job for job in self._later if job[0] <= time.time()]:
                self._later.remove(job)
                job[1]()
            if self.read_recording(_READ_A_TICK):
                self.start_recording()
            time.sleep(_TICK_SECONDS)

    def start_recording(self):
        self._fleet.add("recording", self._recording, live=False, keep_frames=200)

    def read_recording(self, count):
        """True once it has ended and all is read."""
        ended = self._fleet.registry.cameras()["recording"].ended
        streams = self._fleet.client.xreadgroup(
            "audit", "me", {keys.tracks("recording"): ">"}, count, noack=True
        )
        for _, fields in streams[0][1] if streams else ():
            message = json.loads(fields[b"data"])
            self.runs[message["run"]].append(message)
        return ended and not streams

    def _strike(self, role, worker, killed, seconds):
        fleet, began = self._fleet, time.time()
        worker.process.send_signal(signal.SIGKILL if killed else signal.SIGSTOP)
        held = self._cameras_of(worker) if role == "decoder" else ()
        self.faults.append(Fault(role, killed, began, began + seconds, frozenset(held)))

        def resume():
            self._paused.remove(worker)
            worker.process.send_signal(signal.SIGCONT)

        if killed:
            fleet.workers[role].remove(worker)
        else:
            self._paused.add(worker)
        self._later.append((began + seconds, (lambda: fleet.start(role)) if killed else resume))

    def _cameras_of(self, worker):
        """Those whose lease no other decoder claims. Its own report may be a second old."""
        fleet = self._fleet
        others = (report for report in fleet.reports("decoder") if report.pid != worker.process.pid)
        tokens = {held.token for report in others for held in report.live.values()}
        return [
            name
            for name, camera in fleet.registry.cameras().items()
            if int(fleet.servers.queues.get(keys.decoder_lease(name, camera.added)) or 0) not in tokens
        ]


def run_chaos(folder, model, clip, count, seed, mean_seconds):
    """`model` and `clip` are those of `patches`."""
    ffmpeg(
        "-stream_loop", _RECORDING_FRAMES // FRAMES - 1, "-i", clip, "-c", "copy", folder / "recording.mp4"
    )
    with contextlib.ExitStack() as stack:
        urls = [stack.enter_context(redis_server(folder, "--appendonly", kept)) for kept in ("yes", "no")]
        camera = f"{stack.enter_context(rtsp_server(folder))}/camera"
        stack.enter_context(publishing(clip, camera))
        fleet = stack.enter_context(Fleet(model, *urls))
        fleet.client.xgroup_create(keys.tracks("recording"), "audit", "0", mkstream=True)
        chaos = Chaos(fleet, folder / "recording.mp4", seed)
        chaos.start_recording()
        wait_for(lambda: chaos.read_recording(1000))  # Undisturbed, for the others to be held against.
        for name, source in {**dict.fromkeys(RTSP_CAMERAS, camera), "loop": clip}.items():
            fleet.add(name, source, keep_frames=10**6)
        fleet.wait_for_detections()

        chaos.strike(count, mean_seconds)
        wait_for(lambda: chaos.read_recording(1000), 120)
        fleet.wait_for_detections()
        live = {name: read_stream(fleet.client, name) for name in (*RTSP_CAMERAS, "loop")}
        events = [
            event for name in (*live, "recording") for event in read_stream(fleet.client, name, "events")
        ]
        status, laps = fleet.statuses()["recording"], _RECORDING_FRAMES // FRAMES
        line, zone = status.lines["middle"]["red"], status.zones["right"]["red"]
        totals = line.inward, line.outward, zone.entered
        died = [
            each.output for role in STAGES for each in fleet.workers[role] if each.process.poll() is not None
        ]
    found = audit(chaos.faults, list(chaos.runs.values()), live, events, died)
    for run in chaos.runs:
        kinds = Counter(each["type"] for each in events if each["run"] == run)
        if (kinds["line_crossed"], kinds["zone_entered"], kinds["zone_left"]) != (2 * laps, laps, laps):
            found.violations.append(f"recording: its events are miscounted: {kinds}")
    if totals != (laps, laps, laps):
        found.violations.append(f"recording: its totals are {totals}")
    return found


def audit(faults, recordings, live, events, died=()):
    violations, gaps = [f"a worker died by itself: {output}" for output in died], []
    for name, messages in [*live.items(), *(("recording", run) for run in recordings)]:
        if [each["frame"] for each in messages] != list(range(len(messages))):
            violations.append(f"{name}: a frame is missing, repeated or out of order")
        kept_labels = ("blue",) if name in RTSP_CAMERAS else ("blue", "red")  # Red moves during a gap.
        for label in kept_labels:
            if len({item["id"] for each in messages for item in with_label(each, label)}) != 1:
                violations.append(f"{name}: {label} did not keep its ID")
        for before, after in pairwise(messages):
            step = after["pts"] - before["pts"]
            if step < 0.4 / RATE:
                violations.append(f"{name}: frame {after['frame']} repeats the one before")
            elif step > 1.6 / RATE and name in RTSP_CAMERAS and _is_excused(faults, name, before, after):
                gaps.append(step)
            elif step > 1.6 / RATE:
                violations.append(f"{name}: {step:.2f} s are lost before frame {after['frame']}")

    undisturbed, *others = (list(map(_seen, run)) for run in recordings)
    if len(undisturbed) != _RECORDING_FRAMES or any(run != undisturbed for run in others):
        violations.append("recording: its results differ from the undisturbed ones")
    last = live["loop"][-1]
    if not any(overlap(item["box"], red_box(last["frame"])) > 0.8 for item in with_label(last, "red")):
        violations.append("loop: it did not go on where it had stopped")
    for kind, identities in {
        "an event ID": [(each["camera"], each["event_id"]) for each in events],
        "a track's start or end": [
            (each["camera"], each["type"], each["id"]) for each in events if each["type"].startswith("track_")
        ],
    }.items():
        if len(set(identities)) != len(identities):
            violations.append(f"{kind} is repeated")

    kinds = Counter((fault.role, "killed" if fault.killed else "paused") for fault in faults)
    return Audit(kinds, sum(map(len, [*live.values(), *recordings])), len(others), gaps, violations)


def _is_excused(faults, camera, before, after):
    """A decoder that wakes up first works through what had piled up."""
    return any(
        camera in fault.cameras and fault.began - 0.5 <= after["time"] and before["time"] <= fault.ended + 1
        for fault in faults
    )


def _seen(message):
    return (
        message["pts"],
        message["detected_frame"],
        [(each["label"], each["box"]) for each in message["objects"]],
    )
