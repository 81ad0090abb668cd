"""Turns a name and a source that the user gave into a checked `Camera`."""

import re
from pathlib import Path

from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.cameras import Camera, CameraOptions, check_name
from tracklane.pipeline.domain.redaction import redact
from tracklane.pipeline.domain.sources import (
    Kind,
    check_source,
    default_name,
    expand,
    has_variables,
    kind_of,
    with_absolute_paths,
)
from tracklane.pipeline.video.errors import VideoError
from tracklane.pipeline.video.footage import fingerprint
from tracklane.pipeline.video.network import tls
from tracklane.pipeline.video.network.address import Address
from tracklane.pipeline.video.recording import SourceInfo, probe


def split_argument(argument: str) -> tuple[str, str]:
    """Splits `[NAME=]SOURCE` into a name and a source. An `=` inside a URL or an existing path is kept."""
    name, equals, source = argument.partition("=")
    if equals and not re.match(r"\w+://", name) and not Path(argument).exists():
        return name, source
    return default_name(argument), argument


def make_camera(
    name: str,
    source: str,
    options: CameraOptions,
    loop: bool = False,
    *,
    start_time: float | None = None,
    here: bool = True,
) -> Camera:
    """Checks a name and a source, finds out whether the source is live, and returns the `Camera`.

    It relies on no earlier check. It refuses a recording that cannot be read, but not a camera that is down,
    which may come back. `loop` plays a recording endlessly, as a live camera. `here` says that the decoder
    runs on this machine; otherwise the source may use variables that only the decoder has.
    """
    check_source(source)
    check_name(name)
    if not source:
        raise UserError(f"The camera {name!r} has no source.")
    try:
        location = expand(source)
    except UserError:
        if here:
            raise
        # The source cannot be opened here. One that ends in a variable may well be a URL.
        recorded = kind_of(source) is Kind.PATH and not source.endswith("}")
        return Camera(
            name=name, source=source, live=loop or not recorded, options=options, start_time=start_time
        )
    kind = kind_of(location)
    source = with_absolute_paths(source)
    if kind is Kind.PATH and not has_variables(source):
        location = source
    elif kind.on_network:
        _check_address(source, location, here)
    facts = SourceInfo(seconds=None, frames=None, created=None)
    if kind in (Kind.PATH, Kind.HTTP):
        try:
            facts = probe(location, options.fps, timed=not loop)
        except VideoError as error:
            if kind is Kind.PATH:
                raise UserError(f"Cannot read {redact(source)}: {error}.") from None
    # Over HTTP, only having a length tells a recording from a camera.
    recorded = kind is Kind.PATH or facts.seconds is not None
    return Camera(
        name=name,
        source=source,
        live=loop or not recorded,
        options=options,
        start_time=facts.created if start_time is None else start_time,
        expected_frames=facts.frames,
        footage=fingerprint(location, facts.frames) if recorded and not loop else "",
    )


def check_main_source(camera: Camera, here: bool) -> None:
    """Refuses a `main_source` that could never work. `here` is as for `make_camera`."""
    if not (source := camera.main_source):
        return
    if not camera.live:
        raise UserError(f"{camera.name!r} is a recording, and `main_source` is for live cameras.")
    try:
        location = expand(source)
    except UserError:
        if here:
            raise
        return
    if not kind_of(location).on_network:
        raise UserError(f"The `main_source` of {camera.name!r} must be a camera's URL, such as rtsp://...")
    _check_address(source, location, here)


def _check_address(source: str, location: str, here: bool) -> None:
    """Refuses a URL that could never work, whatever the camera does. `location` is the expanded `source`."""
    try:
        address = Address.of(location)
        if address.trust and "#" in address.url:
            raise UserError("after # comes ca=FILE, fingerprint=SHA256 or insecure")
        if address.trust and address.trust.ca_file and here:
            tls.authorities_context(address.trust)
    except UserError as error:
        raise UserError(f"Cannot read {redact(source)}: {error}.") from None
