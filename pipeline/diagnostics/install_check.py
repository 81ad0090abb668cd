"""Shows that an installation works: `python -m tracklane.pipeline.diagnostics.install_check`.

It decodes the demo's clip, and has Numba compile the tracker, which would otherwise delay the first camera.
"""

import sys

import tracklane.pipeline.stages.tracker.stage  # noqa: F401
from tracklane.engines.samples import demo_video
from tracklane.pipeline.video.recording import Recording, probe


def main() -> None:
    clip = str(demo_video())
    expected = probe(clip).frames
    recording = Recording(clip)
    decoded = sum(1 for _ in recording)
    if decoded != expected or recording.faults:
        sys.exit(f"Decoded {decoded} of the {expected} frames of {clip}. {' '.join(recording.faults)}")


if __name__ == "__main__":
    main()
