"""A proxy in front of an RTSP camera, which injects network faults."""

import base64
import contextlib
import re
import socket
import threading
import time
from urllib.parse import urlsplit

from tests.support.servers import free_port

FAULTS = ("down", "silent", "stalled", "rebooted")


def reply(client, request, status, *headers):
    """Answers an RTSP request with a status such as `b"200 OK"`."""
    lines = b"RTSP/1.0 " + status, re.search(rb"CSeq: \d+", request)[0], *headers
    client.sendall(b"\r\n".join(lines) + b"\r\n\r\n")


def _read_message(stream):
    """Reads the rest of an RTSP message: its headers, and its body if it has one."""
    head = b""
    while (line := stream.readline()) not in (b"", b"\r\n"):
        head += line
    length = re.search(rb"content-length:\s*(\d+)", head, re.IGNORECASE)
    return head + b"\r\n" + stream.read(int(length[1]) if length else 0)


class Link(contextlib.AbstractContextManager):
    """A TCP proxy for an RTSP server on loopback, which can fail, ask for a password and alter packets.

    `tamper` gets each RTP packet of the video, and returns it, another, or None to drop it.
    The proxy itself checks the `password`, since MediaMTX cannot have one with a colon. A reply to DESCRIBE
    takes `delay` seconds.
    """

    def __init__(self, server_url, tamper=None, password=None, delay=0):
        self._server_port = urlsplit(server_url).port
        self._port = free_port()
        self.url = f"rtsp://127.0.0.1:{self._port}"
        self.tamper = tamper
        self.password, self.delay = password, delay
        self.failed_logins = self.handshakes = 0
        self.forbidden_paths = ()
        self.answers_with_udp = False
        """Whether to answer a request for TCP with UDP, as some cameras do where they should decline it."""
        self._listener = None
        self._silent = False
        self._flowing = set()
        """The client sockets whose data is relayed."""
        self._sockets = set()
        self.mend()

    def __exit__(self, *_):
        self.fail("down")

    def fail(self, fault):
        """Starts one of the `FAULTS`, which lasts until `mend` is called.

        - down: open connections are cut, and new ones are refused.
        - silent: open connections fall silent, and new ones are accepted but never answered.
        - stalled: open connections fall silent, and new ones work.
        - rebooted: open connections fall silent, and new ones are refused.
        """
        self._flowing.clear()
        self._silent = fault == "silent"
        if fault in ("down", "rebooted") and self._listener:
            self._listener, listener = None, self._listener
            self._hang_up(listener)
        if fault == "down":
            self._hang_up(*self._sockets)

    def mend(self):
        """Lets new connections work again. Those that fell silent stay so."""
        self._silent = False
        if not self._listener:
            self._listener = socket.create_server(("127.0.0.1", self._port))
            threading.Thread(target=self._accept, args=[self._listener], daemon=True).start()

    def _accept(self, listener):
        with contextlib.suppress(OSError):
            while True:
                client = listener.accept()[0]
                server = socket.create_connection(("127.0.0.1", self._server_port))
                self._sockets |= {client, server}
                if not self._silent:
                    self._flowing.add(client)
                for relay in (self._relay_requests, self._relay_replies):
                    threading.Thread(target=relay, args=[client, server], daemon=True).start()

    def _relay_requests(self, client, server):
        with contextlib.suppress(OSError):
            while data := client.recv(65536):
                if data.startswith(b"DESCRIBE"):
                    self.handshakes += 1
                    time.sleep(self.delay)
                if data.startswith(b"DESCRIBE") and self._refuses(data):
                    if b"Authorization" in data:
                        self.failed_logins += 1
                    reply(client, data, b"401 No", b'WWW-Authenticate: Basic realm="x"')
                elif self.answers_with_udp and b"RTP/AVP/TCP" in data:
                    reply(client, data, b"200 OK", b"Transport: RTP/AVP;unicast;client_port=2-3")
                elif client in self._flowing:
                    server.sendall(data)
        self._hang_up(client, server)

    def _refuses(self, request):
        token = base64.b64encode(f"admin:{self.password}".encode())
        forbidden = any(path.encode() in request.split()[1] for path in self.forbidden_paths)
        return forbidden or (self.password and token not in request.split())

    def _relay_replies(self, client, server):
        with contextlib.suppress(OSError, ValueError), server.makefile("rb") as stream:
            while first := stream.read(1):
                data = self._read_packet(stream) if first == b"$" else first + _read_message(stream)
                if client in self._flowing:
                    client.sendall(data)
        if client in self._flowing:
            self._hang_up(client, server)

    def _read_packet(self, stream):
        """Reads an interleaved RTP packet after its `$`, and returns the bytes to send in its place."""
        channel = stream.read(1)
        packet = stream.read(int.from_bytes(stream.read(2)))
        if self.tamper and channel == b"\0":
            packet = self.tamper(packet)
        return b"$" + channel + len(packet).to_bytes(2) + packet if packet else b""

    def _hang_up(self, *sockets):
        for each in sockets:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()
            self._sockets.discard(each)
            self._flowing.discard(each)
