"""The folder that a student is made in, with the stored state that lets an interrupted run resume."""

import contextlib
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct, field

from tracklane.engines.bundle import MANIFEST_FILE, TEACHER_FOLDER
from tracklane.engines.errors import UserError
from tracklane.engines.files import check_format, format_of, write_atomically
from tracklane.training.progress import Clock
from tracklane.training.staging import refuse_foreign_files, training_lock
from tracklane.training.train.checkpoint import CHECKPOINT_FILE

STATE_FILE = "specialise.json"
STATE_FORMAT = 1
REPORT_FILE = "report.json"
DISAGREEMENTS_FILE = "disagreements.jpg"
_LABELS_FOLDER = "labels"
_WORK_FOLDER = ".work"
_OUTPUTS = (MANIFEST_FILE, TEACHER_FOLDER, _LABELS_FOLDER, _WORK_FOLDER, REPORT_FILE, DISAGREEMENTS_FILE)


class RunKey(Struct, frozen=True, omit_defaults=True):
    """The options that a run's labels depend on. Only a run with the same key may use those labels."""

    source: str
    """The footage, without its password."""
    teacher: str
    """The teacher's name."""
    classes: tuple[str, ...]
    """The classes that the user asked for, in the teacher's spelling. It is empty for all."""
    aspect: float | None = None
    """The value of `--aspect`."""


class RunState(Struct, kw_only=True):
    """The content of `specialise.json`: what was asked for, and how far an unfinished run has come."""

    format: int = STATE_FORMAT
    key: RunKey = field(name="lesson")
    seconds: float = 0.0
    """The time that the unfinished run spent before its training. It is 0 if there is no such run."""
    gathered: bool = False
    """Whether all frames have been gathered."""
    training_key: str = field(name="training", default="")
    """Identifies the labels and settings that the training began with."""
    training_minutes: float | None = None
    """The time that was left for training. It is fixed once, since a checkpoint fits only one length."""
    from_scratch: bool = False
    """Whether the student started from random weights, because pretrained ones could not be downloaded."""


class RunDirectory:
    """The `--out` folder of a run, and the run's clock, which goes on where an interrupted run stopped.

    `labels` outlives the run. `work` holds what only an unfinished run needs, such as its `student`.
    """

    def __init__(self, out: Path, key: RunKey, began: float, clock: Clock) -> None:
        """Loads or starts the run's state in `out`. `began` is `clock`'s value when this command started."""
        self.out = out
        self.labels = out / _LABELS_FOLDER
        self.work = out / _WORK_FOLDER
        self.student = self.work / "student"
        self.clock = clock
        self._began = began
        self.state = self._initial_state(key)
        self._earlier_seconds = self.state.seconds
        if not (self.state.seconds and self.work.exists()):
            self.clear()

    @property
    def seconds(self) -> float:
        """The run's elapsed time, including what it spent before any interruption."""
        return self._earlier_seconds + self.clock() - self._began

    def save(self) -> None:
        self.state.seconds = self.seconds
        self._write_state()

    def refuse_to_lose_training(self, obstacle: str) -> None:
        """Raises `UserError` if there is a checkpoint or a trained student, which a new start would lose."""
        if any((self.student / name).exists() for name in (CHECKPOINT_FILE, MANIFEST_FILE)):
            raise UserError(
                f"{self.out} holds an unfinished run, but {obstacle}. "
                f"Put that right to go on, or delete {self.work} to train anew."
            )

    def clear(self) -> None:
        """Forgets the unfinished run. The labels stay."""
        self.state = RunState(key=self.state.key)
        self._earlier_seconds = 0.0
        self._write_state()
        shutil.rmtree(self.work, ignore_errors=True)

    def _write_state(self) -> None:
        write_atomically(self.out / STATE_FILE, msgspec.json.format(msgspec.json.encode(self.state)))

    def _initial_state(self, key: RunKey) -> RunState:
        """Returns the stored state, or a new one.

        Refuses a folder with unrelated files that would be overwritten, or the work of a run with another
        key.
        """
        path = self.out / STATE_FILE
        if not path.exists():
            refuse_foreign_files(self.out)
            for name in _OUTPUTS:
                if (self.out / name).exists():
                    raise UserError(f"{self.out / name} would be overwritten. Give another --out.")
            return RunState(key=key)
        stored = _read_state(path)
        differing = [
            name for name in key.__struct_fields__ if getattr(key, name) != getattr(stored.key, name)
        ]
        if not differing:
            return stored
        if self.labels.exists() or stored.gathered:
            raise UserError(
                f"{self.out} was begun with other settings: its {differing[0]} changed. "
                "Repeat the first command, or give another --out."
            )
        return RunState(key=key)


@contextlib.contextmanager
def open_run_directory(
    out: Path, key: RunKey, began: float, clock: Clock = time.monotonic
) -> Iterator[RunDirectory]:
    """Locks `out` for one run. A run that is refused before it has gathered anything leaves nothing."""
    with training_lock(out):
        directory = RunDirectory(out, key, began, clock)
        try:
            yield directory
        finally:
            if not (directory.state.seconds or directory.labels.exists() or (out / MANIFEST_FILE).exists()):
                directory.clear()
                (out / STATE_FILE).unlink()


def _read_state(path: Path) -> RunState:
    text = path.read_bytes()
    try:
        check_format(format_of(text), STATE_FORMAT, str(path))
        return msgspec.json.decode(text, type=RunState)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise UserError(f"{path} is damaged. Give another --out.") from None
