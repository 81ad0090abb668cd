"""Writes a bundle to the user's folder so that a crash or a failed check leaves what was there before."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from tracklane.engines.bundle import GRAPH_FILE, MANIFEST_FILE, Bundle, write_manifest
from tracklane.engines.errors import UserError
from tracklane.engines.files import move_durably, remove_partial_files
from tracklane.engines.manifest import Manifest

_STAGING_PREFIX = ".building-"
_LOCK_FILE = ".training.lock"


def seal(folder: Path, manifest: Manifest) -> Bundle:
    """Writes the manifest with the checksums of the folder's files, and opens the folder as a bundle."""
    write_manifest(folder, manifest)
    return Bundle.open(folder)


def refuse_foreign_files(out: Path) -> None:
    """Refuses a folder that is not a bundle, but holds something that a bundle's files would overwrite."""
    if (out / MANIFEST_FILE).exists():
        return
    for name in (GRAPH_FILE, "engines", "torch"):
        if (path := out / name).exists():
            raise UserError(f"{path} is not part of a bundle, and would be overwritten. Give another --out.")


def copy_files(source: Bundle, names: Iterable[str], folder: Path) -> None:
    """Copies the named files of a bundle into `folder`, after verifying their checksums."""
    for name in names:
        source.verify(name)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source.folder / name, folder / name)


@contextlib.contextmanager
def staging(out: Path) -> Iterator[Path]:
    """Yields a folder to make a bundle in. If all goes well, its files move to `out`, the manifest last.

    The folder lies inside `out`, which may be a mount point. Of what was in `out`, only an earlier bundle's
    own files are replaced.
    """
    earlier = set(Bundle.open(out).manifest.checksums) if (out / MANIFEST_FILE).exists() else set()
    refuse_foreign_files(out)
    with _output_folder(out):
        with tempfile.TemporaryDirectory(prefix=_STAGING_PREFIX, dir=out) as name:
            folder = Path(name)
            yield folder
            files = [*Bundle.open(folder).manifest.checksums, MANIFEST_FILE]
            move_durably({folder / file: out / file for file in files})
        for file in earlier - set(files):
            (out / file).unlink(missing_ok=True)


@contextlib.contextmanager
def training_lock(out: Path) -> Iterator[None]:
    """Lets one training at a time write to `out`, and removes what a killed one left half written."""
    with _output_folder(out):
        try:
            lock = FileLock(out / _LOCK_FILE).acquire(blocking=False)
        except Timeout:
            raise UserError(f"Another training is writing to {out}.") from None
        with lock:
            remove_partial_files(out)
            for folder in out.glob(f"{_STAGING_PREFIX}*"):
                shutil.rmtree(folder)
            try:
                yield
            finally:
                (out / _LOCK_FILE).unlink()


@contextlib.contextmanager
def _output_folder(out: Path) -> Iterator[None]:
    """Creates `out`. If it is new and stays empty, removes it again, so that a refusal leaves nothing."""
    is_new = not out.exists()
    out.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        if is_new and not any(out.iterdir()):
            out.rmdir()
