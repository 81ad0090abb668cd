"""What the reliability benchmarks share: the tests' clip and its tiny model. Needs `scripts/setup dev`."""

import contextlib
import io
import os
import tempfile
from pathlib import Path

from tests.support.patches import write_clip, write_patch_model


@contextlib.contextmanager
def patch_rig():
    """Yields a scratch folder, the folder of the model's bundle, and the clip's path."""
    os.environ["PATH"] += f"{os.pathsep}{Path(__file__).parents[1] / '.tools/bin'}"
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "model").mkdir()
        with contextlib.redirect_stdout(io.StringIO()):
            model = write_patch_model(folder / "model")
        yield folder, model.folder, write_clip(folder / "clip.mp4")
