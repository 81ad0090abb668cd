"""`tracklane track`."""

import logging
import math
from pathlib import Path

import click

from tracklane.engines.errors import UserError

log = logging.getLogger(__name__)

_WEAK, _CONFIDENT = 0.1, 0.6
_CERTAIN_SHARE = 0.25
"""Of the way from a confident score to a perfect one."""


def _number(text: str) -> float:
    try:
        top, _, bottom = text.replace(",", ".").partition("/")
        if math.isfinite(number := float(top) / float(bottom or 1)):
            return number
    except (ValueError, ZeroDivisionError):
        pass
    raise ValueError(f"{text!r} is not a number.")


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
    help=f"The least that starts a track.  [default: {_CONFIDENT}]",
)
@click.option("--weak", type=_number, metavar="SCORE", help=f"The least that keeps one.  [default: {_WEAK}]")
def track(detections: Path, fps: float, out: Path, confident: float | None, weak: float | None) -> None:
    """Track stored detections.

    Both files are MOTChallenge text: frame, ID, left, top, width, height, score. Each frame's tracks
    depend on that frame and earlier ones alone.
    """
    from tracklane.engines.manifest import Thresholds
    from tracklane.pipeline.outputs.mot_text import read_detections, write_tracks

    if not 0.001 <= fps <= 10_000:
        raise UserError(f"--fps is from 0.001 to 10000, not {fps:g}.")
    if out.exists() and out.samefile(detections):
        raise UserError(f"--out would overwrite the detections in {detections}.")
    rows = read_detections(detections)
    lowest, highest = rows[:, 5].min(initial=math.inf), rows[:, 5].max(initial=-math.inf)
    if confident is None and (lowest < 0 or highest > 1):
        raise UserError(
            f"The scores in {detections} run from {lowest:g} to {highest:g}, not from 0 to 1. "
            "Say with --confident which score starts a track."
        )
    confident = _CONFIDENT if confident is None else confident
    scale = confident / _CONFIDENT if confident >= 1 else 1  # The tracker takes 1 for a perfect score.
    weak = min(_WEAK * scale, confident) if weak is None else weak
    if weak > confident:
        raise UserError(f"--weak {weak:g} is above --confident {confident:g}.")
    if not len(rows):
        log.warning("%s holds no detections.", detections)
    elif highest < confident:
        log.warning("No score reaches %g, so no track starts. Give a lower --confident.", confident)

    from tracklane.pipeline.tracking.replay import replay

    rows[:, 5] /= scale
    certain = confident + _CERTAIN_SHARE * (scale - confident)
    tracks = replay(rows, fps, Thresholds(weak / scale, confident / scale, certain / scale, nms_iou=1))
    tracks[:, 6] *= scale
    out.parent.mkdir(parents=True, exist_ok=True)
    with out.open("w") as file:
        write_tracks(file, tracks)
    log.info("Wrote %d tracks to %s", tracks[:, 1].max(initial=0), out)
