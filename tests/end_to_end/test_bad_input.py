"""Each mistake that a user can make on the command line gets one clear message."""

import shlex
import shutil
import socket
from pathlib import Path

import pytest

from tests.support.commands import tracklane
from tests.support.servers import ffmpeg, free_port


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("run missing.mp4", "missing.mp4: no such file"),
        ("run notes.txt", "holds no video"),
        ("run junk.mp4", "not video"),
        ("run empty.mp4", "not video"),
        ("run sound.wav", "holds no video"),
        ("run still.png", "tracklane detect"),
        ("run nothing", "holds no video files"),
        ("run ftp://admin:hunter2@127.0.0.1/a", "must start with one of http, https, rtmp"),
        (
            "run admin:hunter2@127.0.0.1/a",
            "starts with rtsp:// or the like, as in rtsp://admin:***@127.0.0.1/a",
        ),
        ("run door=rtsp://admin:hunter2127.0.0.1:554/a", "A password ends with @"),
        ("run --config schemeless.yaml", "in camera 'door': That source is no file or folder"),
        ("run rtsps://admin:hunter2@127.0.0.1/a#ca=gone.pem", "gone.pem cannot be used: No such file"),
        ("camera add front door rtsp://admin:hunter2@127.0.0.1/a", "extra argument (rtsp://admin:***@"),
        ("detect admin:hunter2@127.0.0.1/a", "starts with rtsp://"),
        ("detect clip.mp4 --at 1:75", "such as 83.5 or 1:23"),
        ("detect still.png --at 3", "--at is for recorded video"),
        ("run clip.mp4 --model rtsp://admin:hunter2@127.0.0.1/a", "admin:***@"),
        ("run 'rtsp://admin:${UNSET_NAME}@127.0.0.1/a'", "UNSET_NAME is not set"),
        ("run clip.mp4 clip.mp4", "Two cameras are named 'clip'"),
        ("run =clip.mp4", "cannot name a camera"),
        ("run clip.mp4 MODEL --classes redd", "no class 'redd'. Did you mean 'red'?"),
        ("run clip.mp4 --model nonsense", "Unknown model 'nonsense'"),
        ("run clip.mp4 --model models/gone.onnx", "no such file"),
        ("run clip.mp4 --model junk.onnx", "not a valid ONNX file"),
        ("run clip.mp4 --model nothing", "not a model bundle"),
        ("run clip.mp4 MODEL --detect-every 0", "--detect-every"),
        ("run clip.mp4 MODEL --line a=0,0,640,360", "from 0 to 1"),
        ("run rtsp://127.0.0.1:CLOSED/a MODEL --save-video", "is for files"),
        ("report notes.txt", "Line 1 of notes.txt is not an event"),
        ("report --tz Europe/Pari", "Did you mean 'Europe/Paris'"),
        ("run clip.mp4 MODEL --start-time noon", "--start-time"),
        ("run clip.mp4 MODEL --out notes.txt", "is a file"),
        ("run clip.mp4 MODEL --out notes.txt/out", "Not a directory"),
        ("run --config typo.yaml", "unknown setting 'sorce'. Did you mean 'source'?"),
        ("run --config gone.yaml", "No such file"),
        ("run clip.mp4 MODEL --redis redis://:hunter2@127.0.0.1:CLOSED", "Cannot reach Redis"),
        ("run clip.mp4 MODEL --redis localhost", "not a Redis URL"),
        ("run clip.mp4 MODEL --port TAKEN", "Address already in use"),
        ("run clip.mp4 MODEL --redis-port TAKEN", "is in use"),
        ("stage tracker --redis redis://127.0.0.1:CLOSED", "Connection refused"),
        ("stage tracker", "needs --redis"),
        ("camera list", "No `tracklane run`"),
        ("detect gone.jpg", "does not exist"),
        ("detect notes.txt MODEL", "Not an image"),
        ("rnu", "No such command"),
    ],
)
def test_one_clear_message(command, cause, patch_model, bad_files):
    shutil.copytree(bad_files, ".", dirs_exist_ok=True)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        words = {
            "MODEL": f"--model {patch_model.folder}",
            "CLOSED": free_port(),
            "TAKEN": taken.getsockname()[1],
        }
        for word, value in words.items():
            command = command.replace(word, str(value))
        done = tracklane(*shlex.split(command), status=None)

    assert done.returncode in (1, 2)
    assert cause in done.stderr and len(done.stderr.splitlines()) <= 2
    assert "hunter2" not in done.stdout + done.stderr


@pytest.fixture(scope="module")
def bad_files(tmp_path_factory, clip):
    folder = tmp_path_factory.mktemp("bad")
    shutil.copy(clip, folder)
    (folder / "nothing").mkdir()
    (folder / "empty.mp4").touch()
    (folder / "notes.txt").write_text("Nothing but text.\n" * 500)
    (folder / "typo.yaml").write_text("cameras:\n  door:\n    sorce: rtsp://admin:hunter2@127.0.0.1/a\n")
    (folder / "schemeless.yaml").write_text("cameras:\n  door: admin:hunter2@127.0.0.1/a\n")
    for name in ("junk.mp4", "junk.onnx"):
        (folder / name).write_bytes(bytes(range(256)) * 50)
    ffmpeg("-f", "lavfi", "-i", "sine=d=1", folder / "sound.wav")
    ffmpeg("-i", clip, "-frames:v", 1, folder / "still.png")
    return folder


def test_a_model_that_the_hub_does_not_have(clip, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    done = tracklane("run", clip, "--model", "nobody/nothing", status=1)
    assert "no such model" in done.stderr and len(done.stderr.splitlines()) <= 2
    assert not Path("runs").exists()
