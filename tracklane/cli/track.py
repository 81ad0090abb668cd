"""`tracklane track`, which runs the tracker over a file of stored detections."""

import logging
import math
from pathlib import Path

import click

from tracklane.engines.errors import UserError
from tracklane.pipeline.outputs.mot_text import read_detections, write_tracks
from tracklane.pipeline.tracking.score_scale import DEFAULT_CONFIDENT, DEFAULT_WEAK, choose_score_scale

log = logging.getLogger(__name__)

_MIN_FPS, _MAX_FPS = 0.001, 10_000


def _number(text: str) -> float:
    """Parses a finite number, which may have a decimal comma or be a ratio such as 30000/1001."""
    numerator, _, denominator = text.replace(",", ".").partition("/")
    try:
        number = float(numerator) / float(denominator or 1)
    except (ValueError, ZeroDivisionError):
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{text!r} is not a number.")
    return number


@click.command()
@click.argument("detections", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--fps", type=_number, required=True, metavar="F", help="The video's frame rate.")
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    required=True,
    metavar="FILE",
    help="The tracks.",
)
@click.option(
    "--confident",
    type=_number,
    metavar="SCORE",
    help=f"The lowest score that starts a track.  [default: {DEFAULT_CONFIDENT}]",
)
@click.option(
    "--weak",
    type=_number,
    metavar="SCORE",
    help=f"The lowest score that keeps a track going.  [default: {DEFAULT_WEAK}]",
)
def track(detections: Path, fps: float, out: Path, confident: float | None, weak: float | None) -> None:
    """Track stored detections.

    Both files are MOTChallenge text: frame, ID, left, top, width, height, score. Each frame's tracks
    depend on that frame and earlier ones alone.
    """
    if not _MIN_FPS <= fps <= _MAX_FPS:
        raise UserError(f"--fps is from {_MIN_FPS} to {_MAX_FPS}, not {fps:g}.")
    if out.exists() and out.samefile(detections):
        raise UserError(f"--out would overwrite the detections in {detections}.")
    rows = read_detections(detections)
    scale = choose_score_scale(rows[:, -1], str(detections), confident=confident, weak=weak)

    # This loads Numba, and compiles the tracker on first use. Neither --help nor a refusal should wait.
    from tracklane.pipeline.tracking.replay import replay  # noqa: PLC0415

    tracks = replay(rows, fps, scale)
    out.parent.mkdir(parents=True, exist_ok=True)
    with out.open("w") as file:
        write_tracks(file, tracks)
    track_ids = tracks[:, 1]
    log.info("Wrote %d tracks to %s", track_ids.max(initial=0), out)
