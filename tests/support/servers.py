"""Real servers on loopback, each for the length of a `with`."""

import contextlib
import json
import shutil
import socket
import subprocess
import time

import redis


def wait_for(condition, seconds=60):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.05)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def running(*command, **options):
    process = subprocess.Popen(
        list(map(str, command)), stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, **options
    )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextlib.contextmanager
def redis_server(folder, *options, port=None):
    port = port or free_port()
    program = shutil.which("redis-server") or "valkey-server"
    with running(program, "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", folder, *options):
        wait_for(lambda: listening(port))
        yield f"redis://127.0.0.1:{port}"


@contextlib.contextmanager
def redis_cluster(folder, size=3):
    with contextlib.ExitStack() as stack:
        nodes, first = [], None
        for number in range(size):
            bus = free_port()
            options = [
                "--cluster-enabled",
                "yes",
                "--cluster-port",
                bus,
                "--cluster-config-file",
                f"{number}.conf",
            ]
            url = stack.enter_context(redis_server(folder, *options))
            node = stack.enter_context(redis.Redis.from_url(url, protocol=2, decode_responses=True))
            node.execute_command(
                "CLUSTER", "ADDSLOTSRANGE", 16384 * number // size, 16384 * (number + 1) // size - 1
            )
            first = first or (url, bus)
            node.execute_command("CLUSTER", "MEET", "127.0.0.1", first[0].rpartition(":")[2], first[1])
            nodes.append(node)
        wait_for(lambda: all("cluster_state:ok" in node.execute_command("CLUSTER", "INFO") for node in nodes))
        yield first[0]


@contextlib.contextmanager
def rtsp_server(folder, port=None, password=None):
    """Anyone may publish. With a password, reading takes it and the user name `admin`."""
    port = port or free_port()
    reader = {"user": "admin", "pass": password} if password else {"user": "any"}
    settings = {
        **dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False),
        "rtspAddress": f"127.0.0.1:{port}",
        "rtspTransports": ["tcp"],
        "authInternalUsers": [
            {"user": "any", "permissions": [{"action": "publish"}]},
            {**reader, "permissions": [{"action": "read"}]},
        ],
        "paths": {"all_others": {}},
    }
    (folder / "mediamtx.yml").write_text(json.dumps(settings))
    with running("mediamtx", folder / "mediamtx.yml", cwd=folder):
        wait_for(lambda: listening(port), 10)
        yield f"rtsp://127.0.0.1:{port}"


def publishing(video, url):
    """Plays a file into an RTSP server, endlessly and at its own speed."""
    return running(
        *("ffmpeg", "-v", "error", "-re", "-stream_loop", -1, "-i", video),
        *("-c", "copy", "-f", "rtsp", "-rtsp_transport", "tcp", url),
    )


def ffmpeg(*arguments):
    subprocess.run(
        ["ffmpeg", "-v", "error", "-y", *map(str, arguments)], check=True, stdin=subprocess.DEVNULL
    )
