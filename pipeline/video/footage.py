"""Fingerprints a recording, so that the history knows it again under any name."""

import hashlib

from tracklane.pipeline.domain.sources import Kind, kind_of
from tracklane.pipeline.video.folders import list_files

_SAMPLES, _SAMPLE_BYTES = 8, 16_384


def fingerprint(location: str, frames: int | None) -> str:
    """Returns a text that differs between recordings. Of a folder, only its first and last files are read.

    A URL is known by itself and its number of `frames`.
    """
    digest = hashlib.sha256(str(frames).encode())
    if kind_of(location) is not Kind.PATH:
        digest.update(location.rpartition("@")[2].encode(errors="surrogateescape"))
        return digest.hexdigest()[:16]
    files = list_files(location).files
    for path in files[0], files[-1]:
        size = path.stat().st_size
        digest.update(size.to_bytes(8))
        with path.open("rb") as file:
            for sample in range(_SAMPLES):
                file.seek(size * sample // _SAMPLES)
                digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()[:16]
