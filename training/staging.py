"""Writes a bundle so that a crash or a failed check leaves what was there before."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from tracklane.engines.bundle import MANIFEST_FILE, Bundle, write_manifest
from tracklane.engines.errors import UserError
from tracklane.engines.files import move_durably
from tracklane.engines.manifest import Manifest


def sealed(folder: Path, manifest: Manifest) -> Bundle:
    write_manifest(folder, manifest)
    return Bundle.open(folder)


def refuse_strangers(out: Path) -> None:
    if not (out / MANIFEST_FILE).exists():
        for taken in filter(Path.exists, (out / name for name in ("graph.onnx", "engines", "torch"))):
            raise UserError(f"{taken} is not part of a bundle, and would be overwritten. Give another --out.")


def copy_files(source: Bundle, names: Iterable[str], folder: Path) -> None:
    for name in names:
        source.verify(name)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source.folder / name, folder / name)


@contextlib.contextmanager
def locked(out: Path) -> Iterator[None]:
    """For one training at a time. A new folder that stays empty is removed again."""
    is_new, lock_file = not out.exists(), out / ".training.lock"
    try:
        lock = FileLock(lock_file).acquire(blocking=False)
    except Timeout:
        raise UserError(f"Another training is writing to {out}.") from None
    with lock:
        for file in out.glob(f".{'[0-9a-f]' * 32}.partial"):  # What a kill left half written.
            file.unlink()
        for folder in out.glob(".building-*"):
            shutil.rmtree(folder)
        try:
            yield
        finally:
            lock_file.unlink()
            if is_new and not any(out.iterdir()):
                out.rmdir()


@contextlib.contextmanager
def staging(out: Path) -> Iterator[Path]:
    """A folder whose files move to `out` if all goes well, the manifest last. It lies inside `out`, which
    may be a mount point. Of what was in `out`, only an earlier bundle's own files are replaced."""
    is_new = not out.exists()
    earlier = [*Bundle.open(out).manifest.checksums] if (out / MANIFEST_FILE).exists() else []
    refuse_strangers(out)
    out.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=".building-", dir=out) as name:
            yield Path(name)
            files = [*Bundle.open(Path(name)).manifest.checksums, MANIFEST_FILE]
            move_durably({Path(name, file): out / file for file in files})
        for file in set(earlier) - set(files):
            (out / file).unlink(missing_ok=True)
    finally:
        if is_new and not any(out.iterdir()):
            out.rmdir()
