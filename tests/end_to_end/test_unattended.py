"""A machine that nobody looks after: power cuts, a full disk, and workers that hang."""

import os
import signal
import urllib.error
import urllib.request
from pathlib import Path

import pytest

from tests.support.commands import (
    Background,
    fetch,
    metrics,
    newest,
    numbers,
    read_lines,
    read_stream,
    serving,
    tracklane,
    wait_for_frames,
)
from tests.support.fleet import Fleet
from tests.support.patches import FRAMES, write_clip
from tests.support.servers import ffmpeg, free_port, redis_server, succeeds, wait_for
from tracklane.pipeline.cluster.ownership import Scope
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.stage_messages import Offline, encode
from tracklane.pipeline.domain.status import State
from tracklane.pipeline.stages.tracker.stage import TrackerStage
from tracklane.pipeline.supervisor.append_only_file import unpack
from tracklane.pipeline.transport import keys, results
from tracklane.pipeline.transport.connection import Servers, connect
from tracklane.pipeline.transport.leases import Lease
from tracklane.pipeline.transport.registry import Registry
from tracklane.pipeline.transport.results import Commit, ResultStore, commit_all
from tracklane.pipeline.transport.statuses import read_statuses


def health(url):
    try:
        return 200, fetch(f"{url}/healthz")
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def wait_for_more(client, count=10):
    seen = newest(client, "door")["frame"]
    wait_for(lambda: newest(client, "door")["frame"] > seen + count)


def test_a_power_cut_that_leaves_zeros_in_the_log_and_the_clock_an_hour_behind(patch_model, clip, tmp_path):
    command = "run", f"door={clip}", "--loop", "--model", patch_model.folder, "--out", "out"
    with Background(*command) as run:
        wait_for_frames(connect(run.redis_url), "door", 30)
        for process in run.children():
            process.suspend()
        children = run.children()
        run.stop(signal.SIGKILL)
        for process in children:
            process.kill()
    state = tmp_path / "state"
    # To Redis, a clock that is behind is a lease that ends later. The last frames never reached the disk.
    (log,) = state.glob("appendonlydir/*.incr.aof")
    assert b'"frame":20,' not in log.read_bytes()
    unpack(state)
    os.truncate(log, log.read_bytes().index(b'"frame":20,'))
    with redis_server(state, "--appendonly", "yes") as url:
        (client := connect(url)).set(keys.tracker_lease("door"), 1, ex=3600)
        kept = read_stream(client, "door")
    with log.open("ab") as file:
        file.write(b"*5\r\n$4\r\nXAD" + bytes(9000))
    written = read_lines("out/door.jsonl")
    assert 0 < len(kept) <= 20 < len(written)

    with Background(*command) as run:
        messages = wait_for_frames(connect(run.redis_url), "door", len(written) + 10)
        # Started again by the run, Redis loads all that it had, and lets consumers in.
        (server,) = (
            each for each in run.children() if run.redis_url.removeprefix("redis://") in str(each.cmdline())
        )
        server.terminate()
        run.wait_for_line("Redis for results stopped")
        wait_for(
            lambda: succeeds(lambda: read_stream(connect(run.redis_url), "door")[: len(messages)] == messages)
        )
        assert "log was damaged" in run.output and run.stop() == 0
    assert messages[: len(kept)] == kept and numbers(messages) == list(range(len(messages)))
    expected = written + messages[len(kept) :]
    assert read_lines("out/door.jsonl")[: len(expected)] == expected


def test_a_hung_tracker_a_full_disk_and_a_camera_replaced_in_the_web_view(patch_model, clip):
    command = "run", f"door={clip}", "--loop", "--model", patch_model.folder, "--out", "out", "--port", 0
    with Background(*command) as run:
        client, url = connect(run.redis_url), run.wait_for_line(r"Web view: (\S+)")[1]
        wait_for_frames(client, "door", 5)
        wait_for(lambda: health(url) == (200, "ok\n"))

        (tracker := run.stage("tracker")).suspend()
        run.wait_for_line("door is offline: no tracker is publishing")
        assert health(url)[0] == 503 and "offline: no tracker" in tracklane("status").stdout
        assert '"state":"offline"' in fetch(f"{url}/api/cameras")
        tracker.resume()
        wait_for(lambda: health(url)[0] == 200)

        # The writer is held still, so that it finds the one file or the other.
        file, writer = Path("out/door.jsonl").absolute(), run.stage("outputs")
        writer.suspend()
        file.rename("aside")
        file.symlink_to("/dev/full")
        writer.resume()
        wait_for(lambda: health(url) == (503, f"Cannot write to {file}: No space left on device\n"))
        wait_for_more(client)
        wait_for(lambda: metrics(url)["tracklane_output_failing", "files"] == 1)
        assert f"files is failing: Cannot write to {file}" in tracklane("status").stdout
        Path("aside").replace(file)
        wait_for(lambda: health(url)[0] == 200)

        tracklane("camera", "remove", "door")
        body = f'{{"name": "door", "source": "{write_clip(Path("other.mp4").absolute(), 5)}", "loop": true}}'
        headers = {"Content-Type": "application/json"}
        urllib.request.urlopen(urllib.request.Request(f"{url}/api/cameras", body.encode(), headers))
        wait_for_more(client)
        assert run.stop() == 0
    written = numbers(read_lines(file))
    assert written == list(range(len(written)))

    with Background(*command) as run:
        wait_for_more(connect(run.redis_url))
        assert "no longer" in run.output and clip.name in tracklane("camera", "list").stdout


def test_a_full_disk_fails_a_run_of_recordings_and_names_the_file(patch_model, clip):
    Path("out").mkdir()
    Path("out/clip.jsonl").symlink_to("/dev/full")
    done = tracklane("run", clip, "--model", patch_model.folder, "--out", "out", status=1)
    assert done.stderr.endswith(
        f"Error: Cannot write to {Path.cwd()}/out/clip.jsonl: No space left on device.\n"
    )


def test_a_dead_database_shows_in_the_metrics_but_not_in_the_health_checks(patch_model, clip):
    history = "--history", f"postgresql://127.0.0.1:{free_port()}/none"
    with Background(
        "run", f"door={clip}", "--loop", "--model", patch_model.folder, *history, "--port", 0
    ) as run:
        url = run.wait_for_line(r"Web view: (\S+)")[1]
        wait_for(lambda: metrics(url).get(("tracklane_output_failing", "history")) == 1)
        assert metrics(url)["tracklane_journal_entries", "door"] > 0
        wait_for(lambda: health(url) == (200, "ok\n"))


def test_a_live_camera_beside_a_recording_keeps_its_history_in_the_state_folder(patch_model, clip):
    Path("c.yaml").write_text(f"cameras: {{door: {{source: {clip}, loop: true}}}}\nfiles: {{Max-GB: 1}}")
    with Background("run", clip, "--config", "c.yaml", "--model", patch_model.folder, "--save-mot") as run:
        folder = Path(run.wait_for_line(r"Results: \S+ and (\S+)")[1])
        wait_for((folder / "clip.mot.txt").exists)
        assert len(read_lines(folder / "clip.jsonl")) == FRAMES and run.stop() == 0
    assert Path("state/history.sqlite").exists() and not (folder / "history.sqlite").exists()


def test_a_fleets_files_are_whole_after_their_writer_is_killed(patch_model, clip, redis_url):
    with Fleet(patch_model.folder, redis_url, each=1, outputs=("--out", "out", "--port", 0)) as fleet:
        fleet.add("door", clip)
        fleet.add("tape", clip, live=False)
        (first,), door = fleet.workers["outputs"], Path("out/door.jsonl")
        url = first.wait_for_line(r"Metrics: (\S+)/metrics")[1]
        wait_for(lambda: door.exists() and door.stat().st_size)
        wait_for(lambda: metrics(url).get(("tracklane_output_failing", "files")) == 0)
        fleet.start("outputs")
        first.process.kill()
        lines = door.read_text().count("\n")
        wait_for(lambda: door.read_text().count("\n") > lines and fleet.registry.find("tape").ended)
        wait_for(lambda: Path("out/tape.jsonl").read_text().count("\n") == FRAMES)
        assert fleet.workers["outputs"][1].stop() == 0
    written = numbers(read_lines(door))
    assert written == list(range(len(written))) and numbers(read_lines("out/tape.jsonl")) == list(
        range(FRAMES)
    )


def test_a_stage_is_not_healthy_while_a_camera_goes_unpublished(client, redis_url):
    camera = Registry(client).add(Camera(name="door", source="clip.mp4", live=True))
    lease = Lease.acquire(client, keys.tracker_lease("door"))
    status = b'{"format":4,"added":%d,"run":"%s","live":true,"state":"online"}' % (
        camera.added,
        camera.run.encode(),
    )
    commit_all(client, [(ResultStore(camera, lease), Commit([], [], status, b""))])
    now = client.time()[0]

    def state(committed, lease_seconds):
        client.hset(keys.state("door"), "committed", now + committed)
        client.expire(lease.key, lease_seconds)
        return read_statuses(client, [camera])[0].health.state

    with Background("stage", "decoder", "--redis", redis_url, "--port", 0) as stage:
        assert state(0, 5) == state(-10, 5) == State.ONLINE
        assert state(-60, 5) == state(3600, 5) == state(3600, 3600) == state(-10, 3600) == State.OFFLINE
        url = stage.wait_for_line(r"Web view: (\S+)")[1]
        wait_for(lambda: health(url) == (503, "door: no tracker is publishing its results\n"))
        assert fetch(f"{url}/readyz") == "ok\n"


def test_a_long_recording_is_whole_in_the_users_redis(patch_model, client, redis_url):
    frames = results.KEEP_FRAMES + 500
    ffmpeg(
        "-f", "lavfi", "-i", "color=gray:64x48:r=250", "-frames:v", frames, "-preset", "ultrafast", "long.mp4"
    )
    tracklane("run", "long.mp4", "--model", patch_model.folder, "--redis", redis_url)
    assert numbers(read_stream(client, "long")) == list(range(frames)) and not Path("runs").exists()


@pytest.mark.parametrize(("frames", "overflows"), [(FRAMES, False), (results.KEEP_UNREAD + 1, True)])
def test_a_recording_that_is_longer_than_redis_keeps_is_known_beforehand(frames, overflows):
    camera = Camera(name="door", source="clip.mp4", live=False, expected_frames=frames)
    assert results.exceeds_retention(camera) == overflows


def test_a_recording_does_not_start_over_for_ever(clip, client, redis_url):
    tracklane("camera", "add", "door", clip, "--redis", redis_url)
    registry = Registry(client)
    for _ in range(3):
        registry.start_again(registry.find("door"))
    client.delete(keys.state("door"))
    with Background("stage", "tracker", "--redis", redis_url):
        wait_for(lambda: registry.find("door").ended)
    assert "failed: Redis keeps losing its results" in tracklane("status", "--redis", redis_url).stdout


def test_a_tracker_reads_a_new_inbox_whose_ids_are_behind_the_old_ones(client):
    camera = Registry(client).add(Camera(name="door", source="clip.mp4", live=True))
    inbox, servers = keys.inbox("door", camera.added), Servers(client, client)

    def tell(reason, entry_id):
        client.delete(inbox)
        client.xadd(inbox, {"m": encode(Offline(reason))}, entry_id)
        wait_for(lambda: read_statuses(client, [camera])[0].health.detail == reason, 15)

    with serving(TrackerStage(servers, Scope()), servers):
        tell("before", f"{(client.time()[0] + 3600) * 1000}-0")
        tell("after the clock was set back", "*")
