"""Kills and pauses workers and the history's database at random, and then audits all that was published."""

import contextlib
import json
import random
import signal
import time
from collections import Counter, defaultdict
from itertools import pairwise, product
from typing import NamedTuple

from tests.support.commands import read_stream, with_label
from tests.support.fleet import Fleet
from tests.support.history import published_ids, rows_of, stored_ids, totals
from tests.support.patches import FRAMES, RATE, overlap, red_box
from tests.support.postgresql import PostgreSQL
from tests.support.servers import ffmpeg, publishing, redis_server, rtsp_server, wait_for
from tests.support.webhooks import Webhook
from tracklane.pipeline.domain.heartbeats import STAGES
from tracklane.pipeline.outputs.history import schema
from tracklane.pipeline.outputs.history.database import History
from tracklane.pipeline.transport import keys

RTSP_CAMERAS = ("north", "south", "east")
VICTIMS = (*STAGES, "database")
_RECORDING_FRAMES = 25 * FRAMES
_TICK_SECONDS = 0.05
_READ_A_TICK = 5
"""The recording's consumer reads this many frames a tick, which keeps it under way at every fault."""


class Fault(NamedTuple):
    """One worker that was killed or paused, from `began` to `ended` in Unix seconds."""

    role: str
    killed: bool
    began: float
    ended: float
    cameras: frozenset
    """The cameras that the worker held, if it was a decoder."""


class Audit(NamedTuple):
    """What was done to the workers, and what that did to the results."""

    faults: Counter
    frames: int
    recordings: int
    events: int
    gaps: list
    """The seconds of each gap in a live camera that a killed or paused decoder excuses."""
    violations: list


class Chaos:
    """Injects faults into a fleet, while a recording is played and read again and again."""

    def __init__(self, fleet, database, recording, seed):
        self._fleet, self._database = fleet, database
        self._recording = recording
        self._random = random.Random(seed)
        self.faults = []
        self.runs = defaultdict(list)
        self._later = []  # Pairs of a time and what to do then.
        self._paused = set()

    def strike(self, count, mean_seconds):
        """Injects `count` faults, `mean_seconds` apart on average, and waits until all are over."""
        kinds = []
        for _ in range(count):
            kinds = kinds or self._random.sample(list(product(VICTIMS, (True, False))), 2 * len(VICTIMS))
            role, killed = kinds.pop()
            which, seconds = self._random.randrange(2), self._random.uniform(0.1, 2 if killed else 8)
            victims = [self._database] if role == "database" else self._fleet.workers[role]
            while not (targets := [each for each in victims if each not in self._paused]):
                self.wait(_TICK_SECONDS)
            if role == "database":
                self._strike_database(killed, seconds)
            else:
                self._strike(role, targets[which % len(targets)], killed, seconds)
            self.wait(self._random.uniform(0, 2 * mean_seconds))
        while self._later:
            self.wait(_TICK_SECONDS)

    def wait(self, seconds):
        """Passes time, in which faults are ended when they are due and the recording is read."""
        deadline = time.time() + seconds
        while time.time() < deadline:
            for due, action in list(self._later):
                if due <= time.time():
                    self._later.remove((due, action))
                    action()
            if self.read_recording(_READ_A_TICK):
                self.start_recording()
            time.sleep(_TICK_SECONDS)

    def start_recording(self):
        self._fleet.add("recording", self._recording, live=False, keep_frames=200)

    def read_recording(self, count):
        """Reads up to `count` of the recording's messages. Returns True once all of it has been read."""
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

    def _strike_database(self, killed, seconds):
        database, began = self._database, time.time()
        database.kill() if killed else database.send_signal(signal.SIGSTOP)
        self._paused.add(database)
        self.faults.append(Fault("database", killed, began, began + seconds, frozenset()))

        def resume():
            self._paused.remove(database)
            database.start(wait=False) if killed else database.send_signal(signal.SIGCONT)

        self._later.append((began + seconds, resume))

    def _cameras_of(self, worker):
        """The cameras whose lease no other decoder claims. A decoder's own heartbeat may be a second old."""
        fleet = self._fleet
        others = (other for other in fleet.heartbeats("decoder") if other.pid != worker.process.pid)
        tokens = {held.token for other in others for held in other.live.values()}
        return [
            name
            for name, camera in fleet.registry.cameras().items()
            if int(fleet.servers.queues.get(keys.decoder_lease(name, camera.added)) or 0) not in tokens
        ]


def run_chaos(folder, model, clip, count, seed, mean_seconds):
    """Runs a fleet through `count` faults, and returns the audit. `model` and `clip` are from `patches`."""
    ffmpeg(
        "-stream_loop", _RECORDING_FRAMES // FRAMES - 1, "-i", clip, "-c", "copy", folder / "recording.mp4"
    )
    with contextlib.ExitStack() as stack:
        urls = [stack.enter_context(redis_server(folder, "--appendonly", kept)) for kept in ("yes", "no")]
        camera = f"{stack.enter_context(rtsp_server(folder))}/camera"
        stack.enter_context(publishing(clip, camera))
        database = stack.enter_context(PostgreSQL())
        history = stack.enter_context(History(history_url := database.new_database()))
        webhook = stack.enter_context(Webhook())
        settings = {"history": history_url, "alerts": {"all": {"to": webhook.url}}}
        (folder / "site.yaml").write_text(json.dumps(settings))
        fleet = stack.enter_context(Fleet(model, *urls, outputs=["--config", folder / "site.yaml"]))
        fleet.client.xgroup_create(keys.tracks("recording"), "audit", "0", mkstream=True)
        chaos = Chaos(fleet, database, folder / "recording.mp4", seed)
        chaos.start_recording()
        wait_for(lambda: chaos.read_recording(1000))  # Undisturbed, for the others to be held against.
        for name, source in {**dict.fromkeys(RTSP_CAMERAS, camera), "loop": clip}.items():
            fleet.add(name, source, keep_frames=10**6)
        fleet.wait_for_detections()

        chaos.strike(count, mean_seconds)
        wait_for(lambda: chaos.read_recording(1000), 120)
        fleet.wait_for_detections()
        live = {name: read_stream(fleet.client, name) for name in (*RTSP_CAMERAS, "loop")}
        events = _stop_cameras(fleet, live) + read_stream(fleet.client, "recording", "events")
        wait_for(lambda: not any(fleet.client.xlen(keys.journal(name)) for name in (*live, "recording")))
        outputs = audit_history(history, {name: read_stream(fleet.client, name) for name in live}, events)
        with contextlib.suppress(AssertionError):
            wait_for(lambda: not undelivered(events, webhook))
        outputs += [f"the alert for {event} was not delivered" for event in undelivered(events, webhook)]
        status, laps = fleet.statuses()["recording"], _RECORDING_FRAMES // FRAMES
        line, zone = status.counts.lines["middle"]["red"], status.counts.zones["right"]["red"]
        counted = line.inward, line.outward, zone.entered
        died = [
            each.output for role in STAGES for each in fleet.workers[role] if each.process.poll() is not None
        ]
    found = audit(chaos.faults, list(chaos.runs.values()), live, events, died)
    found.violations.extend(outputs)
    for run in chaos.runs:
        kinds = Counter(each["type"] for each in events if each["run"] == run)
        if (kinds["line_crossed"], kinds["zone_entered"], kinds["zone_left"]) != (2 * laps, laps, laps):
            found.violations.append(f"recording: its events are miscounted: {kinds}")
    if counted != (laps, laps, laps):
        found.violations.append(f"recording: its totals are {counted}")
    return found


def _stop_cameras(fleet, names):
    """Removes live cameras, and returns all their events once the last is published."""

    def events(name):
        return read_stream(fleet.client, name, "events")

    for name in names:
        fleet.registry.forget(name)
    wait_for(lambda: all("removed" in events(name)[-1].get("reason", "") for name in names))
    return [event for name in names for event in events(name)]


def undelivered(events, webhook):
    """Returns the camera and ID of each event that the webhook has not had."""
    published, delivered = (
        {(each["camera"], each["event_id"]) for each in some} for some in (events, webhook.events)
    )
    return sorted(published - delivered)


def audit_history(history, live, events):
    """Checks that a history holds just the published events, counts them, and knows what was watched."""
    violations = []
    if stored_ids(history) != published_ids(events):
        violations.append("the history differs from the published events")
    kinds = Counter(each.get("direction", each["type"]) for each in events)
    if totals(history) != (kinds["in"] + kinds["zone_entered"], kinds["out"] + kinds["zone_left"]):
        violations.append("the history's counts differ from the published events")
    cameras = {run.id: run.camera for run in rows_of(history, schema.runs)}
    spans = rows_of(history, schema.watched)
    for name, messages in live.items():
        watched = [(each.end_ms - each.start_ms) / 1000 for each in spans if cameras[each.run] == name]
        video = sum(b["time"] - a["time"] for a, b in pairwise(messages) if _pts_step(a, b) <= 1)
        # Less is right where the camera was degraded. Each span includes its last frame's own time.
        if not 0 < sum(watched) <= video + 0.2 * len(watched):
            violations.append(f"{name}: {sum(watched):.1f} s count as watched, of {video:.1f} s of video")
    return violations


def _pts_step(before, after):
    return after["pts"] - before["pts"]


def audit(faults, recordings, live, events, died=()):
    """Checks the messages and events for anything lost or repeated. The first recording is undisturbed."""
    violations, gaps = [f"a worker died by itself: {output}" for output in died], []
    for name, messages in [*live.items(), *(("recording", run) for run in recordings)]:
        if [each["frame"] for each in messages] != list(range(len(messages))):
            violations.append(f"{name}: a frame is missing, repeated or out of order")
        kept_labels = ("blue",) if name in RTSP_CAMERAS else ("blue", "red")  # Red moves during a gap.
        for label in kept_labels:
            if len({item["id"] for each in messages for item in with_label(each, label)}) != 1:
                violations.append(f"{name}: {label} did not keep its ID")
        for before, after in pairwise(messages):
            step = _pts_step(before, after)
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
    return Audit(
        kinds, sum(map(len, [*live.values(), *recordings])), len(others), len(events), gaps, violations
    )


def _is_excused(faults, camera, before, after):
    """Whether a fault explains a gap. A decoder that wakes up first works through what had piled up."""
    return any(
        camera in fault.cameras and fault.began - 0.5 <= after["time"] and before["time"] <= fault.ended + 1
        for fault in faults
    )


def _seen(message):
    """The parts of a message that must be the same in every pass of the recording."""
    return (
        message["pts"],
        message["detected_frame"],
        [(each["label"], each["box"]) for each in message["objects"]],
    )
