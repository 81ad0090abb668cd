"""Real servers on loopback, each for the length of a `with`."""

import base64
import contextlib
import hashlib
import json
import shutil
import socket
import subprocess
import time
from urllib.parse import quote, urlsplit

import redis

from tracklane.pipeline.transport.connection import Unreachable


def wait_for(condition, seconds=60):
    """Polls `condition`, and returns its first true value. Fails after `seconds`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.05)
    return value


def succeeds(call):
    """Returns the result of `call`, or None if Redis cannot be reached."""
    with contextlib.suppress(redis.RedisError, Unreachable):
        return call()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def free_udp_ports():
    """Returns a free even UDP port and the next one, as RTP and RTCP need them."""
    while True:
        port = free_port() & ~1
        even, odd = (socket.socket(type=socket.SOCK_DGRAM) for _ in range(2))
        with even, odd, contextlib.suppress(OSError):
            even.bind(("127.0.0.1", port))
            odd.bind(("127.0.0.1", port + 1))
            return port, port + 1


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def running(*command, **options):
    """Runs a program until the block ends, and yields its `Popen`."""
    process = subprocess.Popen(
        list(map(str, command)), stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, **options
    )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def certificate(folder, name="certificate", issuer=None, made_out_to="IP:127.0.0.1"):
    """Writes a certificate for loopback and its key, and returns the two paths.

    It is self-signed, unless `issuer` is such a pair of paths.
    """
    public, key = folder / f"{name}.pem", folder / f"{name}-key.pem"
    if not public.exists():
        command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
        command += ["-nodes", "-subj", f"/CN={name}", "-out", public, "-keyout", key]
        if made_out_to:
            command += ["-addext", f"subjectAltName={made_out_to}"]
        if issuer:
            issuer_public, issuer_key = issuer
            command += ["-CA", issuer_public, "-CAkey", issuer_key, "-addext", "basicConstraints=CA:FALSE"]
        subprocess.run(command, check=True, capture_output=True)
    return public, key


@contextlib.contextmanager
def redis_server(folder, *options, port=None, password=None):
    """Runs a Redis server, and yields its URL. With a `password`, it also speaks only TLS."""
    port = port or free_port()
    program = shutil.which("redis-server") or "valkey-server"
    url, access = f"redis://127.0.0.1:{port}", ["--port", port]
    if password:
        public, key = certificate(folder)
        url = f"rediss://:{quote(password, safe='')}@127.0.0.1:{port}?ssl_ca_certs={public}"
        access = ["--port", 0, "--tls-port", port, "--tls-cluster", "yes", "--tls-auth-clients", "no"]
        access += ["--tls-cert-file", public, "--tls-key-file", key, "--tls-ca-cert-file", public]
        access += ["--requirepass", password]
    with running(program, "--bind", "127.0.0.1", *access, "--save", "", "--dir", folder, *options):
        wait_for(lambda: listening(port))
        yield url


@contextlib.contextmanager
def redis_cluster(folder, size=3, password=None, replicas=False):
    """Runs a Redis Cluster of `size` primaries, and yields the first one's URL.

    With `replicas`, each primary has a replica, which takes over a second after the primary is gone.
    """
    with contextlib.ExitStack() as stack:
        nodes = []
        for number in range(2 * size if replicas else size):
            bus = free_port()
            options = ["--cluster-enabled", "yes", "--cluster-port", bus]
            options += ["--cluster-config-file", f"{number}.conf"]
            if replicas:
                options += ["--cluster-node-timeout", 1000, "--repl-diskless-sync-delay", 0]
                options += ["--dbfilename", f"{number}.rdb"]
            url = stack.enter_context(redis_server(folder, *options, password=password))
            node = stack.enter_context(redis.Redis.from_url(url, protocol=2, decode_responses=True))
            if number < size:
                slots = 16384 * number // size, 16384 * (number + 1) // size - 1
                node.execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
                node.execute_command("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
            if number == 0:
                first_url, first_bus = url, bus
            node.execute_command("CLUSTER", "MEET", "127.0.0.1", urlsplit(first_url).port, first_bus)
            nodes.append(node)
        wait_for(lambda: all("cluster_state:ok" in node.execute_command("CLUSTER", "INFO") for node in nodes))
        for primary, replica in zip(nodes, nodes[size:], strict=False):
            replica.execute_command("CLUSTER", "REPLICATE", primary.execute_command("CLUSTER", "MYID"))
        wait_for(lambda: all(node.info()["master_link_status"] == "up" for node in nodes[size:]))
        replica_count = len(nodes) - size
        wait_for(
            lambda: all(
                node.execute_command("CLUSTER", "NODES").count("slave") == replica_count for node in nodes
            )
        )
        yield first_url


@contextlib.contextmanager
def rtsp_server(folder, port=None, password=None, **more):
    """Runs MediaMTX as an RTSP server, and yields its URL. `more` are extra settings for it.

    Anyone may publish. With a password, reading takes it and the user name `admin`.
    """
    port = port or free_port()
    digest = base64.b64encode(hashlib.sha256((password or "").encode()).digest()).decode()
    reader = {"user": "admin", "pass": f"sha256:{digest}"} if password else {"user": "any"}
    settings = {
        **dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False),
        "rtspAddress": f"127.0.0.1:{port}",
        "rtspTransports": ["tcp"],
        "authInternalUsers": [
            {"user": "any", "permissions": [{"action": "publish"}]},
            {**reader, "permissions": [{"action": "read"}]},
        ],
        "paths": {"all_others": {}},
        **more,
    }
    (folder / "mediamtx.yml").write_text(json.dumps(settings))
    with running("mediamtx", folder / "mediamtx.yml", cwd=folder):
        wait_for(lambda: listening(port), 10)
        yield f"rtsp://127.0.0.1:{port}"


def publishing(video, url, transport="tcp"):
    """Plays a file into an RTSP server, endlessly and at its own speed."""
    source = ["-re", "-stream_loop", -1, "-i", video]
    output = ["-map", 0, "-c", "copy", "-f", "rtsp", "-rtsp_transport", transport, url]
    return running("ffmpeg", "-v", "error", *source, *output)


def ffmpeg(*arguments):
    subprocess.run(
        ["ffmpeg", "-v", "error", "-y", *map(str, arguments)], check=True, stdin=subprocess.DEVNULL
    )
