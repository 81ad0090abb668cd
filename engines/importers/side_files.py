"""Finds the files that people keep beside an ONNX classifier, to name its classes and describe its input."""

from pathlib import Path

PREPROCESSOR_FILE = "preprocessor_config.json"
_LABEL_SUFFIXES = (".txt", ".names", ".labels", ".csv", ".json", ".yaml", ".yml")
_LABEL_STEMS = ("labels", "classes", "class_names", "class_indices")


def label_files(model: Path) -> list[Path]:
    """Returns the files beside a model that may hold its labels, those with the model's own name first."""
    own = model.stem.lower()
    stems = [own, *(f"{own}{mark}{stem}" for stem in _LABEL_STEMS for mark in "._-"), *_LABEL_STEMS]
    names = [*(stem + suffix for stem in stems for suffix in _LABEL_SUFFIXES), "config.json"]
    present = {file.name.lower(): file for file in sorted(model.parent.iterdir())}
    return [present[name] for name in names if name in present and present[name].is_file()]


def side_files(model: Path) -> list[Path]:
    """Returns all files beside a model that its import as a classifier or an embedder may read."""
    return [file for file in (*label_files(model), model.with_name(PREPROCESSOR_FILE)) if file.is_file()]
