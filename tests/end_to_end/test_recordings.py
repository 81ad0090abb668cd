import functools
import http.server
import shutil
import signal
import threading
from pathlib import Path

import av
import psutil
import pytest

from tests.support.commands import (
    Background,
    numbers,
    read_lines,
    read_stream,
    tracklane,
    wait_for_frames,
    with_label,
)
from tests.support.hota import read_labels, tracks_in
from tests.support.patches import BLUE_BOX, FRAMES, HEIGHT, RATE, WIDTH, overlap, red_box
from tests.support.servers import ffmpeg, wait_for


@pytest.fixture
def run(patch_model):
    return functools.partial(tracklane, "run", "--model", patch_model.folder)


@pytest.fixture(scope="module")
def long_clip(clip):
    path = clip.with_name("long.mp4")
    ffmpeg("-stream_loop", 29, "-i", clip, "-c", "copy", path)
    return path


@pytest.fixture(scope="module")
def undisturbed(patch_model, long_clip, tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    tracklane("run", long_clip, "--model", patch_model.folder, "--out", folder, "--state-dir", folder)
    return without_ids(read_lines(folder / "long.jsonl"))


def without_ids(messages):
    return [
        (each["detected_frame"], [(item["label"], item["box"]) for item in each["objects"]])
        for each in messages
    ]


def test_every_frame_is_published_with_its_objects(run, clip):
    done = run(clip, "--start-time", "2026-03-01T08:30:00Z")

    (folder,) = Path("runs").iterdir()
    messages, events = read_lines(folder / "clip.jsonl"), read_lines(folder / "clip.events.jsonl")
    assert numbers(messages) == list(range(FRAMES))
    for frame, message in enumerate(messages):
        assert (message["schema"], message["camera"], message["model"]) == (1, "clip", "patches")
        assert (message["width"], message["height"]) == (WIDTH, HEIGHT)
        assert message["pts"] == pytest.approx(frame / RATE)
        assert message["time"] == pytest.approx(1772353800 + frame / RATE, abs=1e-3)
        assert 0 <= frame - message["detected_frame"] <= RATE / 2
        (red,), (blue,) = with_label(message, "red"), with_label(message, "blue")
        assert overlap(red["box"], red_box(frame)) > 0.88
        assert overlap(blue["box"], BLUE_BOX) > 0.85
    assert len({message["detected_frame"] for message in messages}) <= 3 * FRAMES / RATE
    identities = {item["id"] for message in messages for item in message["objects"]}
    assert len(identities) == 2 and max(identities) < 2**53
    kinds = ["camera_online", *["track_started"] * 2, *["track_ended"] * 2, "source_ended"]
    assert [event["type"] for event in events] == kinds
    assert {event["id"] for event in events if "id" in event} == identities
    assert len({event["event_id"] for event in events}) == len(events)
    assert f"{FRAMES} frames in" in done.stdout and "openvino" in done.stdout
    assert done.stderr == ""


def test_many_files_give_the_same_result_each(run, clip):
    run(
        *(f"{number}={clip}" for number in range(12)), "--out", "out", "--classes", "RED", "--detect-every", 4
    )

    def seen(number):
        return without_ids(read_lines(f"out/{number}.jsonl"))

    assert [frame for frame, _ in seen(0)] == [frame // 4 * 4 for frame in range(FRAMES)]
    assert {label for _, objects in seen(0) for label, _ in objects} == {"red"}
    assert all(seen(number) == seen(0) for number in range(12))


def test_running_again_starts_a_new_run_and_keeps_the_old_results(run, clip, client, redis_url):
    for _ in range(2):
        run(clip, "--out", "out", "--redis", redis_url)

    old, new = read_lines("out/clip.jsonl.1"), read_lines("out/clip.jsonl")
    assert numbers(old) == numbers(new) == list(range(FRAMES))
    assert old[0]["run"] != new[0]["run"]
    assert max(item["id"] for item in old[-1]["objects"]) < min(item["id"] for item in new[0]["objects"])
    assert read_stream(client, "clip") == old + new
    assert client.smembers("tracklane:cameras") == {b"clip"}
    assert not client.keys("tracklane:{clip}:inbox*") and not client.xinfo_groups("tracklane:{clip}:tracks")


def test_names_stay_text(run, clip):
    names = ["../<b>[red]{x}", "a", "a.events", "porte d'entrée"]
    done = run(*(f"{name}={clip}" for name in names), "--out", "out")

    files = [path for path in Path("out").glob("*.jsonl") if not path.name.endswith(".events.jsonl")]
    assert sorted(read_lines(path)[-1]["camera"] for path in files) == sorted(names)
    assert all(name in done.stdout for name in names)


def test_a_truncated_file_gives_the_frames_it_has_and_says_so(run, clip):
    Path("cut.mp4").write_bytes(clip.read_bytes()[: clip.stat().st_size * 6 // 10])
    done = run("cut.mp4", "--out", "out")

    frames = numbers(read_lines("out/cut.jsonl"))
    assert frames == list(range(len(frames))) and 45 < len(frames) < 75
    assert "truncated" in done.stderr
    assert "truncated" in read_lines("out/cut.events.jsonl")[-1]["reason"]


def test_a_file_without_frames_fails_but_not_its_neighbour(run, clip):
    Path("bare.mp4").write_bytes(clip.read_bytes().partition(b"mdat")[0] + b"mdat")
    done = run("bare.mp4", clip, "--out", "out", status=1)

    assert "bare" in done.stderr
    assert len(read_lines("out/clip.jsonl")) == FRAMES


def test_a_folder_is_one_camera(run, clip):
    Path("yard").mkdir()
    for name in ("2.mp4", "10.MP4"):
        shutil.copy(clip, Path("yard", name))
    Path("yard/notes.txt").write_text("not video")
    run("yard", "--out", "out")

    messages = read_lines("out/yard.jsonl")
    assert [message["pts"] for message in messages] == pytest.approx([n / RATE for n in range(2 * FRAMES)])
    assert len({item["id"] for message in messages for item in message["objects"]}) == 2


def test_a_file_over_http_is_a_recording(run, clip):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=clip.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        run(f"web=http://127.0.0.1:{server.server_port}/clip.mp4", "--out", "out")
        server.shutdown()
    assert numbers(read_lines("out/web.jsonl")) == list(range(FRAMES))


def test_a_file_waits_for_a_consumer_group(patch_model, clip, client, redis_url):
    Path("c.yaml").write_text(f"cameras: {{clip: {{source: {clip}, keep_frames: 10}}}}")
    key = "tracklane:{clip}:tracks"
    client.xgroup_create(key, "mine", "0", mkstream=True)
    with Background(
        "run", "--config", "c.yaml", "--model", patch_model.folder, "--redis", redis_url, "--detect-every", 1
    ) as run:
        run.wait_for_line("waiting for the consumer group 'mine'")
        read = []

        def read_all():
            for _, entries in client.xreadgroup("mine", "me", {key: ">"}, 30):
                read.extend(entries)
            return len(read) >= FRAMES

        wait_for(read_all)
        assert run.process.wait(60) == 0
    assert len(read) == FRAMES


@pytest.mark.parametrize("role", ["decoder", "inference", "tracker", "outputs"])
def test_a_killed_stage_loses_and_repeats_nothing(
    patch_model, long_clip, undisturbed, client, redis_url, role
):
    with Background(
        "run", long_clip, "--model", patch_model.folder, "--redis", redis_url, "--out", "out", "--save-mot"
    ) as run:
        before = len(wait_for_frames(client, "long", 100))
        run.stage(role).kill()
        assert before < 30 * FRAMES
        assert run.process.wait(120) == 0
        assert f"The {role} stopped" in run.output

    messages = read_lines("out/long.jsonl")
    assert numbers(messages) == list(range(30 * FRAMES))
    assert without_ids(messages) == undisturbed
    assert len({item["id"] for message in messages for item in message["objects"]}) == 2
    assert len(read_lines("out/long.events.jsonl")) == 6
    assert read_labels("out/long.mot.txt")[:, :6] == pytest.approx(tracks_in(messages))


def test_a_squeezed_and_thinned_file_is_saved_in_its_own_pixels_and_drawn_in_its_true_shape(run, clip):
    ffmpeg("-i", clip, "-vf", "scale=320:360,setsar=1", "-preset", "ultrafast", "squeezed.mp4")
    run("squeezed.mp4", "--aspect=16:9", "--max-fps=12.5", "--out=out", "--save-mot", "--save-video")
    assert {(each["width"], each["height"]) for each in read_lines("out/squeezed.jsonl")} == {(320, 360)}
    rows = read_labels("out/squeezed.mot.txt")
    assert set(rows[:, 0]) == set(range(1, FRAMES, 2)) and set(rows[:, 1]) == {1, 2}
    for frame, _, left, top, width, height, *_ in rows[rows[:, 3] < 200]:
        assert overlap([2 * left, top, 2 * (left + width), top + height], red_box(frame - 1)) > 0.7
    with av.open("out/squeezed.annotated.mp4") as video:
        assert next(video.decode(video=0)).to_ndarray(format="rgb24").shape == (HEIGHT, WIDTH, 3)


def test_emptied_queues_lose_nothing(patch_model, long_clip):
    from tracklane.pipeline.supervisor.state_folder import StateFolder
    from tracklane.pipeline.transport.connection import connect

    with Background("run", long_clip, "--model", patch_model.folder, "--out", "out") as run:
        wait_for_frames(connect(run.redis_url), "long", 100)
        connect(StateFolder(Path("state")).running().queue_url).flushall()
        assert run.process.wait(120) == 0
    assert numbers(read_lines("out/long.jsonl")) == list(range(30 * FRAMES))


def test_an_emptied_redis_starts_the_file_again(patch_model, long_clip, client, redis_url):
    with Background(
        "run", long_clip, "--model", patch_model.folder, "--redis", redis_url, "--out", "out"
    ) as run:
        first = wait_for_frames(client, "long", 100)[0]
        client.flushall()
        assert run.process.wait(120) == 0
    messages = read_lines("out/long.jsonl")
    assert numbers(messages) == list(range(30 * FRAMES))
    assert messages[0]["run"] != first["run"] and messages[0]["objects"][0]["id"] > first["objects"][-1]["id"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_process_behind(patch_model, long_clip, number):
    with Background(
        "run", long_clip, "--model", patch_model.folder, "--out", "out", "--detect-every", 1
    ) as run:
        wait_for(lambda: Path("out/long.jsonl").exists() and Path("out/long.jsonl").stat().st_size)
        children = run.children()
        assert len(children) >= 5
        status = run.stop(number)

        def gone(child):
            return not child.is_running() or child.status() == psutil.STATUS_ZOMBIE

        if number == signal.SIGKILL:
            wait_for(lambda: all(map(gone, children)), 20)
            return
        assert all(map(gone, children))
        assert status == 128 + number and "Traceback" not in run.output
        messages = read_lines("out/long.jsonl")
        assert numbers(messages) == list(range(len(messages)))
        assert f"{len(messages)} frames in" in run.output
    assert [event["type"] for event in read_lines("out/long.events.jsonl")][-3:] == [
        *["track_ended"] * 2,
        "camera_offline",
    ]


def test_two_runs_on_files_do_not_get_in_each_others_way(run, patch_model, clip, long_clip):
    with Background("run", long_clip, "--model", patch_model.folder, "--out", "first") as first:
        first.wait_for_line("Results")
        run(clip, "--out", "second")
        assert first.process.wait(120) == 0
    assert (
        len(read_lines("first/long.jsonl")) == 30 * FRAMES and len(read_lines("second/clip.jsonl")) == FRAMES
    )


def test_without_redis_on_the_path_the_wheels_server_is_used(run, clip, monkeypatch):
    monkeypatch.setenv("PATH", "")
    run(clip, "--out", "out")
    assert len(read_lines("out/clip.jsonl")) == FRAMES


@pytest.mark.parametrize("backend", ["openvino", "torch"])
def test_people_in_real_video_are_followed(shared_data, yolox, backend):
    video = shared_data / "video/TUD-Campus.mp4"
    tracklane(
        "run", video, "--model", yolox.folder, "--backend", backend, "--classes", "person", "--out", "out"
    )

    messages = read_lines("out/TUD-Campus.jsonl")
    truth = [list(map(float, line.split(","))) for line in video.with_suffix(".gt.txt").read_text().split()]
    found = [
        any(overlap(item["box"], [x, y, x + w, y + h]) > 0.5 for item in messages[int(frame) - 1]["objects"])
        for frame, _, x, y, w, h, *_ in truth
    ]
    assert numbers(messages) == list(range(71))
    assert sum(found) / len(found) > 0.6
    assert len({item["id"] for message in messages for item in message["objects"]}) < 15
