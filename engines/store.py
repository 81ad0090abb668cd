"""Turns what the user calls MODEL into a bundle, built on first use and cached."""

import hashlib
import logging
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import platformdirs
from filelock import FileLock

from engines.bundle import Bundle, checksum
from engines.errors import UserError

log = logging.getLogger(__name__)

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_MODEL_FILE_SUFFIXES = {".onnx", ".cfg", ".weights", ".pt", ".pth", ".engine", ".safetensors"}
# Raise this when an importer's output changes, so that cached bundles are built again.
_IMPORT_REVISION = 1


def cache_folder() -> Path:
    return Path(os.environ.get("TRACKLANE_CACHE") or platformdirs.user_cache_path("tracklane"))


def get_bundle(model: str) -> Bundle:
    """`model` is a bundle's folder, an ONNX file or a Hugging Face name."""
    path = Path(model).expanduser()
    if path.is_dir():
        return Bundle.open(path)
    if path.is_file():
        if path.suffix.lower() != ".onnx":
            raise UserError(
                f"{model} is not an ONNX file. Give a .onnx file, a bundle or a Hugging Face name."
            )
        return _cached("yolox", str(path.resolve()), path.stem, checksum(path))
    if _HUB_NAME.fullmatch(model) and path.suffix.lower() not in _MODEL_FILE_SUFFIXES:
        return _cached("detr", model, path.name, model)
    raise UserError(
        f"Unknown model {model!r}: there is no such file or folder, "
        "and it is not a Hugging Face name like facebook/detr-resnet-50."
    )


def _cached(importer: str, source: str, name: str, identity: str) -> Bundle:
    key = hashlib.sha256(f"{_IMPORT_REVISION}:{identity}".encode()).hexdigest()[:12]
    folder = cache_folder() / "bundles" / f"{name}-{key}"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                log.info("Preparing %s. This happens once.", name)
                _build(importer, source, folder)
    return Bundle.open(folder)


def _build(importer: str, source: str, folder: Path) -> None:
    """Imports in a child process, which takes torch's memory and the exporters' chatter with it."""
    partial = Path(f"{folder}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    try:
        command = [sys.executable, "-P", "-m", "engines.importers", importer, source, str(partial)]
        child = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        if child.returncode != 0:
            cause = child.stderr.strip().rpartition("\n")[2] or f"exit status {child.returncode}"
            raise UserError(f"Cannot use the model {source}: {cause}")
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
