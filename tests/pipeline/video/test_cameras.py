"""The ways in which ordinary cameras are reached, and what each mistake in a URL is called."""

import contextlib
import hashlib
import re
import socket
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice, pairwise
from pathlib import Path

import pytest
from av.video.reformatter import VideoReformatter

from tests.support.live import first_error, frames_of, watch
from tests.support.network import Link, reply
from tests.support.patches import HEIGHT, RATE, WIDTH
from tests.support.servers import ffmpeg, free_port, free_udp_ports, publishing, rtsp_server, running
from tracklane.engines.errors import UserError
from tracklane.engines.manifest import Size
from tracklane.pipeline.config.intake import make_camera
from tracklane.pipeline.domain.cameras import CameraOptions
from tracklane.pipeline.video import receiver
from tracklane.pipeline.video.errors import StillWaiting
from tracklane.pipeline.video.frames import Frame
from tracklane.pipeline.video.network import diagnosis, timeouts
from tracklane.pipeline.video.recording import Recording

pytestmark = pytest.mark.timeout(60)

PASSPHRASE = "ten letters+@&"


def udp_settings():
    rtp, rtcp = free_udp_ports()
    return {"rtpAddress": f"127.0.0.1:{rtp}", "rtcpAddress": f"127.0.0.1:{rtcp}"}


@pytest.fixture(scope="module")
def urls(tmp_path_factory, clip):
    """The URLs of one server, by protocol."""
    rtmp, srt = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_udp_ports()[0]}"
    settings = {"rtmp": True, "rtmpAddress": rtmp, "srt": True, "srtAddress": srt, **udp_settings()}
    settings["paths"] = {"locked": {"srtReadPassphrase": PASSPHRASE}, "all_others": {}}
    with (
        rtsp_server(tmp_path_factory.mktemp("rtsp"), rtspTransports=["tcp", "udp"], **settings) as url,
        publishing(clip, f"{url}/camera"),
        publishing(clip, f"{url}/locked"),
    ):
        frames_of(watch(f"{url}/camera"), 1)
        frames_of(watch(f"{url}/locked"), 1)
        yield {"rtsp": url, "rtmp": f"rtmp://{rtmp}", "srt": f"srt://{srt}"}


def assert_plays(source, count=12):
    """Checks that a source gives the test clip's frames, intact and at their rate."""
    frames = frames_of(watch(source), count)
    blue = frames[-1].scaled(VideoReformatter(), Size(HEIGHT, WIDTH), "rgb24")[290:330, 50:110]
    assert blue.mean(axis=(0, 1)) == pytest.approx([35, 35, 215], abs=7)
    assert not any(frame.decoded.damaged or frame.first for frame in frames[1:])
    assert frames[-1].pts - frames[1].pts == pytest.approx((count - 2) / RATE, abs=0.05)


def test_a_camera_that_offers_only_udp(clip, tmp_path):
    with (
        rtsp_server(tmp_path, rtspTransports=["udp"], **udp_settings()) as url,
        publishing(clip, f"{url}/camera", "udp"),
    ):
        assert_plays(f"{url}/camera")


def test_a_camera_that_answers_a_request_for_tcp_with_udp(urls):
    with Link(urls["rtsp"]) as link:
        link.answers_with_udp = True
        assert_plays(f"{link.url}/camera")


def test_tcp_is_taken_where_both_are_offered(urls):
    packets = []

    def record(packet):
        packets.append(packet)
        return packet

    with Link(urls["rtsp"], record) as link:
        frames_of(watch(f"{link.url}/camera"), 1)
    assert packets


@pytest.mark.parametrize("password", [None, "right"])
def test_a_handshake_that_takes_six_times_the_timeout(urls, password, monkeypatch):
    monkeypatch.setattr(timeouts, "SILENCE_SECONDS", 0.5)
    monkeypatch.setattr(receiver, "RECONNECT_SECONDS", 0.15)
    with Link(urls["rtsp"], password=password, delay=1.5 if password else 3) as link:
        items = iter(watch(f"{link.url}/camera".replace("//", "//admin:right@" if password else "//")))
        assert isinstance(next(items), StillWaiting)
        assert isinstance(next(item for item in items if not isinstance(item, StillWaiting)), Frame)
        assert link.handshakes <= (6 if password else 3)


def test_the_handshake_may_take_longer_than_users_report():
    assert timeouts.HANDSHAKE_SECONDS > 30 + timeouts.SILENCE_SECONDS


@pytest.mark.parametrize(
    "source",
    [
        "{rtmp}/camera",
        "{srt}?streamid=read:camera",
        "{srt}?streamid=#!::m=request,r=locked&passphrase=ten%20letters+@%26&latency=50000",
    ],
)
def test_rtmp_and_srt(urls, source):
    source = source.format(**urls)
    assert make_camera("door", source, CameraOptions()).live
    assert_plays(source)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        # The resolver refuses such a name without asking anyone.
        ("rtsp://admin:Zq7@-door-.invalid/main", "host name is not known"),
        ("srt://-door-.invalid:9000", "host name is not known"),
        ("rtsp://admin:Zq7@127.0.0.1:{closed}/main", "Connection refused: check the host, and the port"),
        ("{rtsp}/cmaera", r"no stream there \(404\): check the path"),
        ("{rtsp}", "check the path"),
        ("rtsp://{rtmp_host}/camera", "does not speak RTSP: check the port"),
        ("{rtmp}/cmaera", "check the path"),
        ("{srt}?streamid=read:cmaera", "check the streamid"),
        ("{srt}?streamid=read:locked&passphrase=Zq7Zq7Zq7Zq7", "passphrase"),
        ("{srt}?streamid=read:locked&passphrase=Zq7", "10 to 79 characters"),
        ("{srt}?mode=listener", "set the source to listen"),
    ],
)
def test_a_mistake_is_named(urls, source, cause):
    source = source.format(**urls, closed=free_port(), rtmp_host=urls["rtmp"].removeprefix("rtmp://"))
    error = first_error(watch(source))
    assert re.search(cause, error) and "Zq7" not in error, error


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("192.168.1.64:554/Streaming/Channels/101", "as in rtsp://192.168.1.64:554/Streaming"),
        ("camera.example/stream1", "as in rtsp://camera.example/stream1"),
        ("rtsp:/admin:Zq7@camera.example/1", r"as in rtsp://admin:\*\*\*@camera.example/1"),
        ("admin:Zq7192.168.1.64/1", "starts with rtsp://"),
        ("rtsp://admin:Zq7192.168.1.64/1", "A password ends with @"),
        ("rtsp://admin:Zq7@camera.example:55x/1", "host or port is malformed"),
        ("rtsp://admin:Zq7@/1", "names no host"),
        ("srt://camera.example?streamid=a", "names no port"),
        ("rtsp://camera.example/1#insecure", "rtsp has none"),
        ("rtsps://camera.example/1#unsafe", "ca=FILE, fingerprint=SHA256 or insecure"),
        ("rtsps://camera.example/1#fingerprint=abcd", "64 hexadecimal digits"),
        ("videos/gone.mp4", "no such file"),
    ],
)
def test_a_url_that_can_never_work_is_refused_at_once(source, cause):
    with pytest.raises(UserError, match=cause) as raised:
        make_camera("door", source, CameraOptions())
    assert "Zq7" not in str(raised.value)


def test_a_camera_without_credentials_is_not_told_that_they_are_wrong(urls):
    with Link(urls["rtsp"], password="right") as link:
        assert "asks for a user name and password" in first_error(watch(f"{link.url}/camera"))


def test_a_sha_256_digest_is_answered_or_named():
    def serve(listener):
        with contextlib.suppress(OSError):
            while client := listener.accept()[0]:
                with client:
                    while request := client.recv(4096):
                        if is_proven(request):
                            reply(client, request, b"404 Welcome")
                        else:
                            challenge = b'WWW-Authenticate: Digest realm="r", nonce="n", algorithm=SHA-256'
                            reply(client, request, b"401 No", challenge)

    def is_proven(request):
        def digest(text):
            return hashlib.sha256(text).hexdigest().encode()

        proof = b":n:".join([digest(b"admin:r:right"), digest(b":".join(request.split()[:2]))])
        return digest(proof) in request

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, args=[listener], daemon=True).start()
        error = first_error(watch(f"rtsp://admin:right@127.0.0.1:{listener.getsockname()[1]}/1"))
    assert ("404" if diagnosis.KNOWS_SHA_DIGESTS else "SHA-256 digest, which PyAV") in error
    assert "refused" not in error


@contextlib.contextmanager
def snapshot_camera(pictures, states_length):
    """Serves the next of `pictures` to each request, or an error for None. Yields its URL and requests."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            file = pictures[len(asked) % len(pictures)]
            asked.append(self.path)
            if file is None:
                self.send_error(503)
                return
            picture = file.read_bytes()
            self.send_response(200)
            self.send_header("Content-Type", "image/jpeg")
            if states_length:
                self.send_header("Content-Length", len(picture))
            self.end_headers()
            self.wfile.write(picture)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


@pytest.mark.parametrize("states_length", [True, False])
@pytest.mark.parametrize("path", ["snapshot.jpg", "cgi-bin/snapshot.cgi?channel=1", "a%20b%d.jpg", "now.png"])
def test_a_snapshot_url_is_a_live_camera(clip, path, states_length):
    suffix = ".png" if path.endswith("png") else ".jpg"
    ffmpeg("-i", clip, "-vf", "select='not(mod(n,10))'", "-vsync", "vfr", "-frames:v", 3, f"%d{suffix}")
    with snapshot_camera(sorted(Path().glob(f"*{suffix}")), states_length) as (url, asked):
        assert make_camera("door", f"{url}/{path}", CameraOptions()).live
        asked.clear()
        began = time.monotonic()
        items = iter(watch(f"{url}/{path}", fps=20))
        frames = [next(items) for _ in range(7)]
    assert all(isinstance(frame, Frame) and not frame.decoded.damaged for frame in frames), frames
    assert [frame.first for frame in frames] == [True] + [False] * 6
    assert all(a.pts < b.pts for a, b in pairwise(frames))
    # An upper bound on the rate, which a slow machine only makes easier to meet.
    assert len(asked) <= 3 + 20 * (time.monotonic() - began)
    pixels = [frame.image.to_ndarray(format="gray").tobytes() for frame in frames]
    assert len(set(pixels)) == 3 and pixels[:4] == pixels[3:]


def test_a_snapshot_that_is_refused_now_and_then_is_no_outage(clip):
    picture = Path("now.jpg")
    ffmpeg("-i", clip, "-frames:v", 1, picture)
    with snapshot_camera([picture, picture, None], True) as (url, _):
        assert [type(item) for item in islice(watch(f"{url}/now.jpg", fps=50), 8)] == [Frame] * 8


def test_tags_that_are_not_utf_8(clip):
    command = "ffmpeg", "-v", "error", "-i", clip, "-c", "copy", "-metadata", b"title=Caf\xe9", "latin.mkv"
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL)
    assert b"Caf\xe9" in Path("latin.mkv").read_bytes()
    assert make_camera("door", "latin.mkv", CameraOptions()).expected_frames == len(
        list(Recording("latin.mkv"))
    )


def test_bare_jpegs_in_one_endless_reply_are_a_stream(clip):
    url = f"http://127.0.0.1:{free_port()}/video"
    with running("ffmpeg", "-v", "error", "-i", clip, "-f", "image2pipe", "-c:v", "mjpeg", "-listen", 1, url):
        assert len(frames_of(watch(url), 10)) == 10
