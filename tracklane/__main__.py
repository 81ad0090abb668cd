"""Starts the command line once nothing of the user's can shadow our commonly named packages."""

import atexit
import gc
import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path

_PACKAGES = ("pipeline", "engines", "training")


def _shadows_us(entry: str) -> bool:
    folder = Path(entry).resolve()
    if folder == Path(__file__).resolve().parent.parent:
        return False
    return any(PathFinder.find_spec(name, [str(folder)]) for name in _PACKAGES)


def main() -> None:
    python_path = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    shadowing = {Path(entry).resolve() for entry in ("", *python_path) if _shadows_us(entry)}
    if shadowing:
        sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() not in shadowing]
        # Child processes inherit the variable.
        kept = [entry for entry in python_path if Path(entry).resolve() not in shadowing]
        os.environ["PYTHONPATH"] = os.pathsep.join(kept)

    # We make few cycles, and at the default threshold collecting takes a sixth of the start-up time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # Our arrays are small. NumPy's own threads would only spin beside the ones that do the work.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from pipeline.cli import main as command_line

    command_line()


if __name__ == "__main__":
    main()
