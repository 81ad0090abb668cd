"""The folder that a student is made in, and the clock that goes on where an interrupted run stopped."""

import contextlib
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from tracklane.engines.bundle import MANIFEST_FILE, TEACHER_FOLDER
from tracklane.engines.errors import UserError
from tracklane.engines.files import format_of, write_atomically
from tracklane.training.staging import locked, refuse_strangers
from tracklane.training.train.checkpoint import CHECKPOINT_FILE

STATE_FILE, STATE_FORMAT = "specialise.json", 1
REPORT_FILE, DISAGREEMENTS_FILE = "report.json", "disagreements.jpg"
_LABELS, _WORK = "labels", ".work"


class Lesson(Struct, frozen=True):
    """What the labels depend on."""

    source: str
    """Without its password."""
    teacher: str
    classes: tuple[str, ...]


class State(Struct, kw_only=True):
    format: int = STATE_FORMAT
    lesson: Lesson
    seconds: float = 0.0
    """Spent on the unfinished run, before its training."""
    gathered: bool = False
    training: str = ""
    """Tells apart the labels and settings that its training began with."""
    training_minutes: float | None = None
    from_scratch: bool = False


class Workplace:
    def __init__(self, out: Path, lesson: Lesson, began: float) -> None:
        """`began` is on the monotonic clock."""
        self._began = began
        self.out, self.labels, self.work = out, out / _LABELS, out / _WORK
        self.student = self.work / "student"
        self.state = self._stored(lesson) or State(lesson=lesson)
        if not (self.state.seconds and self.work.exists()):
            self.clear()
        self._before = self.state.seconds

    @property
    def seconds(self) -> float:
        return self._before + time.monotonic() - self._began

    def save(self) -> None:
        self.state.seconds = self.seconds
        self._write()

    def protect_training(self, obstacle: str) -> None:
        """Raises `UserError` if there is a checkpoint or a trained student, which a new start would lose."""
        if any((self.student / name).exists() for name in (CHECKPOINT_FILE, MANIFEST_FILE)):
            raise UserError(
                f"{self.out} holds an unfinished run, but {obstacle}. "
                f"Put that right to go on, or delete {self.work} to train anew."
            )

    def clear(self) -> None:
        """Forgets the unfinished run. Labels stay."""
        self.state, self._before = State(lesson=self.state.lesson), 0.0
        self._write()
        shutil.rmtree(self.work, ignore_errors=True)

    def _write(self) -> None:
        write_atomically(self.out / STATE_FILE, msgspec.json.format(msgspec.json.encode(self.state)))

    def _stored(self, lesson: Lesson) -> State | None:
        path = self.out / STATE_FILE
        if not path.exists():
            refuse_strangers(self.out)
            ours = MANIFEST_FILE, TEACHER_FOLDER, _LABELS, _WORK, REPORT_FILE, DISAGREEMENTS_FILE
            for taken in filter(Path.exists, (self.out / name for name in ours)):
                raise UserError(f"{taken} would be overwritten. Give another --out.")
            return None
        try:
            if (found := format_of(text := path.read_bytes())) > STATE_FORMAT:
                raise UserError(f"{path} has format {found}. Upgrade Tracklane to go on from it.")
            state = msgspec.json.decode(text, type=State)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise UserError(f"{path} is damaged. Give another --out.") from None
        if state.lesson == lesson:
            return state
        if self.labels.exists() or state.gathered:
            differing = next(
                name
                for name in Lesson.__struct_fields__
                if getattr(lesson, name) != getattr(state.lesson, name)
            )
            raise UserError(
                f"{self.out} was begun with other settings: its {differing} changed. "
                "Repeat the first command, or give another --out."
            )
        return None


@contextlib.contextmanager
def workplace(out: Path, lesson: Lesson, began: float) -> Iterator[Workplace]:
    """A run that is refused before it has gathered anything leaves nothing behind."""
    with locked(out):
        place = Workplace(out, lesson, began)
        try:
            yield place
        finally:
            if not (place.state.seconds or place.labels.exists() or (out / MANIFEST_FILE).exists()):
                place.clear()
                (out / STATE_FILE).unlink()
