"""A spread of pictures from a user's video, camera or image folder."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from av.video.reformatter import VideoReformatter

from engines.detector import Pixels, read_picture, scale
from engines.errors import UserError
from engines.manifest import InputSpec, Size
from pipeline.decoder.recording import declared_seconds
from pipeline.decoder.video import STILL_SUFFIXES, Frame, SoftwareDecoder, VideoError, open_video
from pipeline.sources import expand, recordings, redact

_LIVE_INTERVAL_SECONDS = 0.5
_SEEK_SECONDS = 2.0
"""A shorter way is decoded, since some formats seek only to the keyframe after."""


def read_pictures(source: str, count: int, spec: InputSpec) -> Iterator[Pixels]:
    """Up to `count`, RGB, each scaled as the model would get it."""
    location = expand(source)
    files = sorted(Path(location).rglob("*")) if Path(location).is_dir() else []
    if stills := [file for file in files if file.suffix.lower() in STILL_SUFFIXES and file.name[0] != "."]:
        for file in _spread(stills, count):
            image = read_picture(Path(file))
            yield scale(image, spec.place(Size(*image.shape[:2])).content)
        return
    videos, scaler = _spread(recordings(location), count), VideoReformatter()
    try:
        for video in videos:
            for frame in _frames(video, count // len(videos)):
                yield frame.scaled(scaler, spec.place(frame.size).content, "rgb24")
    except VideoError as error:
        raise UserError(f"Cannot read {redact(source)}: {error}.") from None


def _spread(items: Sequence[Path] | Sequence[str], count: int) -> list[str]:
    return [str(items[n * len(items) // min(count, len(items))]) for n in range(min(count, len(items)))]


def _frames(location: str, count: int) -> Iterator[Frame]:
    """Seeks, so that a day's recording costs no more than a minute's. A camera is watched for a while."""
    with open_video(location) as (container, stream):
        seconds, tick = declared_seconds(container, stream), float(stream.time_base or 1)
        decoder, start, last = SoftwareDecoder(stream), (stream.start_time or 0) * tick, None
        for number in range(count):
            due = start + number * (seconds / count if seconds else _LIVE_INTERVAL_SECONDS)
            if seconds and seconds / count > _SEEK_SECONDS:
                container.seek(int(due / tick), stream=stream)
            decoded = (each for packet in container.demux(stream) for each in decoder.decode(packet))
            if (
                found := next((each for each in decoded if each.stamp is None or each.stamp >= due), None)
            ) is None:
                return
            if found.stamp is None or found.stamp != last:
                yield Frame(found, due, first=True, reordered=False)
            last = found.stamp
