"""The way to a camera, and what goes wrong on it."""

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
    lines = b"RTSP/1.0 " + status, re.search(rb"CSeq: \d+", request)[0], *headers
    client.sendall(b"\r\n".join(lines) + b"\r\n\r\n")


class Link(contextlib.AbstractContextManager):
    """Relays to an RTSP server on loopback.

    `tamper` gets each RTP packet of the video, and returns it, another or None. A `password` is asked for
    here, since MediaMTX cannot have one with a colon. A reply to DESCRIBE takes `delay` seconds.
    """

    def __init__(self, server_url, tamper=None, password=None, delay=0):
        self._server, self._port = urlsplit(server_url).port, free_port()
        self.url = f"rtsp://127.0.0.1:{self._port}"
        self.tamper = tamper
        self.password, self.delay = password, delay
        self.failed_logins = self.handshakes = 0
        self.forbidden_paths = ()
        self.answers_with_udp = False
        """It takes a request for TCP as one for UDP, where it should decline it."""
        self._listener, self._silent = None, False
        self._flowing, self._sockets = set(), set()
        self.mend()

    def __exit__(self, *_):
        self.fail("down")

    def fail(self, fault):
        """Down: cut off and refused. Silent: accepted, but nothing is said, ever. Stalled: the connections
        that exist fall silent. Rebooted: they do, and new ones are refused."""
        self._flowing.clear()
        self._silent = fault == "silent"
        if fault in ("down", "rebooted") and self._listener:
            self._listener, listener = None, self._listener
            self._hang_up(listener)
        if fault == "down":
            self._hang_up(*self._sockets)

    def mend(self):
        self._silent = False
        if not self._listener:
            self._listener = socket.create_server(("127.0.0.1", self._port))
            threading.Thread(target=self._accept, args=[self._listener], daemon=True).start()

    def _accept(self, listener):
        with contextlib.suppress(OSError):
            while True:
                client = listener.accept()[0]
                server = socket.create_connection(("127.0.0.1", self._server))
                self._sockets |= {client, server}
                if not self._silent:
                    self._flowing.add(client)
                for relay in (self._requests, self._replies):
                    threading.Thread(target=relay, args=[client, server], daemon=True).start()

    def _requests(self, client, server):
        with contextlib.suppress(OSError):
            while data := client.recv(65536):
                if data.startswith(b"DESCRIBE"):
                    self.handshakes += 1
                    time.sleep(self.delay)
                if data.startswith(b"DESCRIBE") and self._refuses(data):
                    self.failed_logins += b"Authorization" in data
                    reply(client, data, b"401 No", b'WWW-Authenticate: Basic realm="x"')
                elif self.answers_with_udp and b"RTP/AVP/TCP" in data:
                    reply(client, data, b"200 OK", b"Transport: RTP/AVP;unicast;client_port=2-3")
                elif client in self._flowing:
                    server.sendall(data)
        self._hang_up(client, server)

    def _refuses(self, request):
        proof = base64.b64encode(f"admin:{self.password}".encode())
        forbidden = any(path.encode() in request.split()[1] for path in self.forbidden_paths)
        return forbidden or (self.password and proof not in request.split())

    def _replies(self, client, server):
        with contextlib.suppress(OSError, ValueError), server.makefile("rb") as stream:
            while first := stream.read(1):
                if first == b"$":
                    channel, length = stream.read(1), int.from_bytes(stream.read(2))
                    packet = stream.read(length)
                    packet = self.tamper(packet) if self.tamper and channel == b"\0" else packet
                    data = first + channel + len(packet).to_bytes(2) + packet if packet else b""
                else:
                    data = first + b"".join(iter(lambda: stream.readline() or b"\r\n", b"\r\n")) + b"\r\n"
                    data += stream.read(
                        int((data.lower().partition(b"content-length:")[2].split() or [0])[0])
                    )
                if client in self._flowing:
                    client.sendall(data)
        if client in self._flowing:
            self._hang_up(client, server)

    def _hang_up(self, *sockets):
        for each in sockets:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()
            self._sockets.discard(each)
            self._flowing.discard(each)
