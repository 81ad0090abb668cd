"""Turns what the user calls MODEL into a bundle, which is imported on first use and then cached."""

import hashlib
import logging
import os
import re
import shutil
from pathlib import Path
from typing import NamedTuple

import msgspec
import platformdirs
from filelock import FileLock
from msgspec.structs import replace

from tracklane.engines.bundle import MANIFEST_FILE, Bundle, checksum, encode_manifest, write_manifest
from tracklane.engines.errors import UserError, suggestion
from tracklane.engines.importers.coco import COCO_LABELS
from tracklane.engines.importers.darknet_files import find_files
from tracklane.engines.importers.hints import Hints
from tracklane.engines.importers.motion import motion_manifest
from tracklane.engines.importers.process import run_importer
from tracklane.engines.importers.side_files import side_files
from tracklane.engines.manifest import MOTION, Task, check_task
from tracklane.engines.zoo import OnnxDownload, PublishedModel, find_published, published_names

log = logging.getLogger(__name__)

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_MODEL_FILE_SUFFIXES = {".onnx", ".cfg", ".weights", ".pt", ".pth", ".engine", ".safetensors"}
_TRANSFORMERS_CONFIG = "config.json"
_IMPORT_REVISION = 3
"""Raise this when an importer's output changes, so that cached bundles are imported again."""


class _Original(NamedTuple):
    """A model in its makers' format, which an importer can turn into a bundle."""

    importer: str
    source: str | OnnxDownload
    """A path, a Hugging Face name, or a file that has yet to be downloaded."""
    name: str
    identity: list[str] | str
    """Its cache key: the checksums of its files, its Hugging Face name, or the manifest of `motion`."""
    published: bool = False


def cache_folder() -> Path:
    """Returns the folder for everything that can be made again: downloads, bundles, engines and verdicts."""
    return Path(os.environ.get("TRACKLANE_CACHE") or platformdirs.user_cache_path("tracklane"))


def locate_model(model: str, folder: Path = Path()) -> str:
    """Resolves a MODEL argument to a form that does not depend on the working directory.

    A published model gives its canonical name, and an existing file or folder its absolute path. Anything
    else, such as a Hugging Face name, is returned unchanged. A relative path starts at `folder`.
    """
    path = folder / Path(model).expanduser()
    if published := _published(model, path):
        return published.name
    if _is_motion(model, path):
        return MOTION
    return str(path.absolute()) if path.exists() else model


def get_bundle(model: str, hints: Hints | None = None, task: Task | None = "detector") -> Bundle:
    """Opens a model as a bundle, downloading and importing it first unless it is cached.

    Args:
        model: A name from `engines.zoo`, `motion`, a bundle's folder, an ONNX or Darknet file, a Hugging
            Face name, or a folder saved by transformers.
        hints: What the user says about a model whose files do not describe it.
        task: What the model is needed for, or None for whatever it was made for. A model of another task
            is refused, except that a classifier's source can be imported as an embedder.
    """
    bundle = _open(model, replace(hints or Hints(), task=task))
    bundle.manifest.require_task(task)
    return bundle


def _open(model: str, hints: Hints) -> Bundle:
    path = Path(model).expanduser()
    if published := _published(model, path):
        check_task(f"The model {published.name}", "detector", hints.task)
        return _cached_or_imported(_published_original(published), hints)
    if _is_motion(model, path):
        identity = encode_manifest(motion_manifest(hints)).decode()
        return _cached_or_imported(_Original(MOTION, MOTION, MOTION, identity), hints)
    if path.is_dir() and not _is_transformers_folder(path):
        if hints.layout or hints.labels or hints.normalise:
            raise UserError(f"{model} is a bundle. Give --layout, --labels or --normalise with the original.")
        return Bundle.open(path)
    return _cached_or_imported(_find_original(model, path, hints.task), hints)


def is_cached(model: PublishedModel) -> bool:
    """Returns whether a published model's bundle is in the cache, so that using it needs no network."""
    return _find_cached(_published_original(model), Hints()) is not None


def _published(model: str, path: Path) -> PublishedModel | None:
    """Returns the zoo's entry for the name `model`, unless the user has a model of their own at `path`.

    So the bundle from `build yolox-nano --out yolox-nano` takes precedence over the zoo's model, whereas a
    folder of results that happens to have the same name does not.
    """
    published = find_published(model)
    return None if published and _holds_model(path) else published


def _is_motion(model: str, path: Path) -> bool:
    return model.lower() == MOTION and not _holds_model(path)


def _holds_model(path: Path) -> bool:
    return (path / MANIFEST_FILE).is_file() or _is_transformers_folder(path)


def _is_transformers_folder(path: Path) -> bool:
    return (path / _TRANSFORMERS_CONFIG).is_file() and not (path / MANIFEST_FILE).exists()


def _published_original(model: PublishedModel) -> _Original:
    name, source = model.name.rpartition("/")[2], model.source
    if isinstance(source, OnnxDownload):
        return _Original("onnx_file", source, name, identity=[source.sha256], published=True)
    return _Original("huggingface", source.name, name, identity=source.name, published=True)


def _find_original(model: str, path: Path, task: Task | None) -> _Original:
    """Works out the format of a model that is neither published nor a bundle, and finds its files."""
    suffix = path.suffix.lower()
    if path.is_dir():
        files = sorted([*path.glob(f"*{_TRANSFORMERS_CONFIG}"), *path.glob("*.safetensors")])
        return _Original("huggingface", str(path.resolve()), path.resolve().name, _checksums(files))
    if path.is_file() and suffix in (".cfg", ".weights"):
        check_task(f"The Darknet model {model}", "detector", task)
        darknet = find_files(path)
        files = [darknet.cfg, darknet.weights, *darknet.names]
        return _Original("darknet", str(path.absolute()), darknet.cfg.stem, _checksums(files))
    if path.is_file() and suffix == ".onnx":
        # Exporters may keep the weights in a file beside the graph.
        files = [file for file in (path, Path(f"{path}.data"), Path(f"{path}_data")) if file.is_file()]
        if task != "detector":
            files += side_files(path.resolve())
        return _Original("onnx_file", str(path.resolve()), path.stem, _checksums(files))
    if path.is_file():
        raise UserError(
            f"{model} is not an ONNX file or a Darknet .cfg. Give one, a bundle or a Hugging Face name."
        )
    if _HUB_NAME.fullmatch(model) and suffix not in _MODEL_FILE_SUFFIXES:
        return _Original("huggingface", model, path.name, identity=model)
    names = [*published_names(), MOTION]
    raise UserError(
        f"Unknown model {model!r}: there is no such file or folder, and it is neither a Hugging Face name "
        f"nor one of {', '.join(names)}.{suggestion(model, names)}"
    )


def _checksums(files: list[Path]) -> list[str]:
    return [checksum(file) for file in files]


def _bundle_folder(original: _Original, hints: Hints) -> Path:
    """Returns the folder in the cache for the bundle of this model, imported with these hints."""
    options = msgspec.structs.asdict(hints)
    if hints.task != "embedder":  # For any other task, a source is imported as what it was made for.
        del options["task"]
    key = msgspec.json.encode([_IMPORT_REVISION, original.identity, options])
    return cache_folder() / "bundles" / f"{original.name}-{hashlib.sha256(key).hexdigest()[:12]}"


def _find_cached(original: _Original, hints: Hints) -> Bundle | None:
    """Returns the cached bundle for these hints, or None.

    A bundle imported without `--size` is reused if it lists the wanted size or has a dynamic input size.
    """
    exact = _bundle_folder(original, hints)
    if exact.exists():
        return Bundle.open(exact)
    unsized = _bundle_folder(original, replace(hints, size=None))
    if unsized.exists():
        bundle = Bundle.open(unsized)
        if hints.size in (None, *bundle.manifest.input.sizes) or bundle.manifest.input.step:
            return bundle
    return None


def _cached_or_imported(original: _Original, hints: Hints) -> Bundle:
    """Returns the cached bundle, importing it first if need be. Other processes wait for that import."""
    if bundle := _find_cached(original, hints):
        return bundle
    unsized = _bundle_folder(original, replace(hints, size=None))
    unsized.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{unsized}.lock"):
        if bundle := _find_cached(original, hints):
            return bundle
        log.info("Preparing %s. This happens once.", original.name)
        partial = Path(f"{unsized}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        try:
            takes_other_sizes = _import(original, hints, partial).manifest.input.step is not None
            folder = partial.rename(unsized if takes_other_sizes else _bundle_folder(original, hints))
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return Bundle.open(folder)


def _import(original: _Original, hints: Hints, folder: Path) -> Bundle:
    """Writes the bundle of `original` into the empty `folder`."""
    if original.importer == MOTION:
        write_manifest(folder, motion_manifest(hints))
        return Bundle.open(folder)
    source = original.source
    if isinstance(source, OnnxDownload):
        source = str(source.fetch(cache_folder() / "downloads"))
        hints = replace(hints, labels=hints.labels or COCO_LABELS)
    run_importer(original.importer, source, folder, hints)
    manifest = Bundle.open(folder).manifest
    if original.published and manifest.name != original.name:
        write_manifest(folder, replace(manifest, name=original.name))
    return Bundle.open(folder)
