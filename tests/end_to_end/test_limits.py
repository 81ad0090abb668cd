"""Input past a stated limit is refused before it can cost much memory."""

import resource
import struct
import zlib
from pathlib import Path

import pytest

from tests.support.commands import tracklane
from tests.support.servers import ffmpeg

MEMORY_BYTES = 600 * 2**20


def cap_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))


@pytest.fixture(autouse=True)
def _same_on_any_machine(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # Each thread sets memory aside.


def alias_bomb(first, later):
    """YAML in which each anchor repeats the one before it nine times."""
    return f"a0: &a0 {first}\n" + "".join(
        f"a{n + 1}: &a{n + 1} {later % ((f'*a{n}',) * 9)}\n" for n in range(9)
    )


CONFIGURATIONS = {
    "bytes": (lambda: "#" * (16 * 2**20 + 1), "16 MB"),
    "depth": (lambda: "".join(" " * n + "a:\n" for n in range(3000)), "nested too deeply"),
    "aliases": (lambda: alias_bomb("[1, 2]", "[" + "%s," * 9 + "]"), "1,000,000 values"),
    "merges": (lambda: alias_bomb("{x: 1}", "{<<: [" + "%s," * 9 + "]}"), "1,000,000 values"),
    "values": (lambda: "a: [" + "1," * 8_000_000 + "]", "1,000,000 values"),
    "cameras": (
        lambda: "cameras:\n" + "".join(f"  c{n}: a.mp4\n" for n in range(10_001)),
        "10000 are the most",
    ),
}


@pytest.mark.parametrize("kind", CONFIGURATIONS)
def test_a_configuration(kind):
    text, cause = CONFIGURATIONS[kind]
    Path("c.yaml").write_text(text())
    assert cause in tracklane("run", "--config", "c.yaml", status=1, preexec_fn=cap_memory).stderr


@pytest.mark.parametrize("codec", ["libx264", "mjpeg"])
def test_a_video_whose_pictures_are_too_large(codec):
    file = "large.mp4" if codec == "libx264" else "large.mjpeg"
    ffmpeg(
        "-f", "lavfi", "-i", "color=s=9600x8000", "-frames:v", 1, "-c:v", codec, "-preset", "ultrafast", file
    )
    assert "70 million pixels" in tracklane("run", file, status=1, preexec_fn=cap_memory).stderr


def test_an_image_that_is_too_large(patch_model):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", 30_000, 30_000, 1, 0, 0, 0, 0)
    rows = b"IDAT" + zlib.compress(bytes(3751 * 30_000), 1)
    Path("large.png").write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(rows) + chunk(b"IEND"))
    assert (
        "250 million pixels"
        in tracklane("detect", "large.png", "--model", patch_model.folder, status=1).stderr
    )
