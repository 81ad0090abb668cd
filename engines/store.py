"""Turns what the user calls MODEL into a bundle, built on first use and cached."""

import hashlib
import logging
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import platformdirs
from filelock import FileLock

from tracklane.engines import DEFAULT_MODEL
from tracklane.engines.bundle import MANIFEST_FILE, Bundle, checksum
from tracklane.engines.errors import UserError
from tracklane.engines.importers.hints import Hints

log = logging.getLogger(__name__)

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_MODEL_FILE_SUFFIXES = {".onnx", ".cfg", ".weights", ".pt", ".pth", ".engine", ".safetensors"}
# Raise this when an importer's output changes, so that cached bundles are built again.
_IMPORT_REVISION = 3


def cache_folder() -> Path:
    return Path(os.environ.get("TRACKLANE_CACHE") or platformdirs.user_cache_path("tracklane"))


def locate_model(model: str, folder: Path = Path()) -> str:
    """What names it from any folder."""
    path = folder / Path(model).expanduser()
    return str(path.absolute()) if path.exists() else model


def get_bundle(model: str, hints: Hints | None = None) -> Bundle:
    """`model` is a bundle's folder, an ONNX or Darknet file, a Hugging Face name or its folder."""
    path, hints = Path(model).expanduser(), hints or Hints()
    if (path / "config.json").is_file() and not (path / MANIFEST_FILE).exists():
        files = sorted([*path.glob("*config.json"), *path.glob("*.safetensors")])
        return _cached("huggingface", str(path.resolve()), path.resolve().name, files, hints)
    if path.is_dir():
        if hints.layout or hints.labels or hints.normalise:
            raise UserError(f"{model} is a bundle. Give --layout, --labels or --normalise with the original.")
        return Bundle.open(path)
    if path.is_file() and path.suffix.lower() in (".cfg", ".weights"):
        from tracklane.engines.importers.darknet_files import find_files

        found = find_files(path)
        return _cached(
            "darknet", str(path.absolute()), found.cfg.stem, [found.cfg, found.weights, *found.names], hints
        )
    if path.is_file():
        if path.suffix.lower() != ".onnx":
            raise UserError(
                f"{model} is not an ONNX file or a Darknet .cfg. Give one, a bundle or a Hugging Face name."
            )
        files = [path, *filter(Path.is_file, (Path(f"{path}{suffix}") for suffix in (".data", "_data")))]
        return _cached(
            "onnx_file", str(path.resolve()), path.stem, files, msgspec.structs.replace(hints, size=None)
        )
    if _HUB_NAME.fullmatch(model) and path.suffix.lower() not in _MODEL_FILE_SUFFIXES:
        # The default model's graph takes any size, so one import serves them all.
        hints = msgspec.structs.replace(hints, size=None) if model == DEFAULT_MODEL else hints
        return _cached("huggingface", model, path.name, [], hints)
    raise UserError(
        f"Unknown model {model!r}: there is no such file or folder, "
        "and it is not a Hugging Face name like facebook/detr-resnet-50."
    )


def _cached(importer: str, source: str, name: str, files: list[Path], hints: Hints) -> Bundle:
    """A local model is known by the content of its `files`."""
    identity = msgspec.json.encode([_IMPORT_REVISION, list(map(checksum, files)) or source, hints])
    folder = cache_folder() / "bundles" / f"{name}-{hashlib.sha256(identity).hexdigest()[:12]}"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                log.info("Preparing %s. This happens once.", name)
                _import(importer, source, folder, hints)
    return Bundle.open(folder)


def _import(importer: str, source: str, folder: Path, hints: Hints) -> None:
    """In a child process, which takes torch's memory and the exporters' chatter with it."""
    partial = Path(f"{folder}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    try:
        command = [sys.executable, "-P", "-m", "tracklane.engines.importers", importer, source, str(partial)]
        child = subprocess.run(
            command, capture_output=True, text=True, input=msgspec.json.encode(hints).decode()
        )
        if child.returncode != 0:
            cause = child.stderr.strip().rpartition("\n")[2] or f"exit status {child.returncode}"
            raise UserError(f"Cannot use the model {source}: {cause}")
        for note in re.findall(r"^note: (.*)", child.stdout, re.MULTILINE):
            log.info("%s", note)
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
