"""The entry point of the `tracklane` command and of `python -m tracklane`."""

import atexit
import gc
import os

from tracklane.cli import main as command_line


def main() -> None:
    """Tunes the interpreter for a process that is ours alone, and runs the command line."""
    # We make few cycles, and at the default threshold collecting takes a sixth of the start-up time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # Our arrays are small. NumPy's own threads would only spin beside the ones that do the work.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    command_line()


if __name__ == "__main__":
    main()
