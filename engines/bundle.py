"""A bundle is the form in which every model is served: a folder with a manifest and one ONNX graph.

The graph takes `pictures`, uint8 RGB (batch, height, width, 3). It has one float32 output:

- A detector's `detections`, (batch, candidates, 6), are left, top, right, bottom in input pixels, then score
  and class index.
- A classifier's `probabilities`, (batch, labels), add up to 1 in each row.
- An embedder's `embeddings`, (batch, length), are vectors of unit length.
"""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import msgspec

from tracklane.engines.errors import ModelError, UserError
from tracklane.engines.files import check_format, format_of
from tracklane.engines.manifest import BUNDLE_FORMAT, Manifest, Task

MANIFEST_FILE = "manifest.json"
GRAPH_FILE = "graph.onnx"
TEACHER_FOLDER = "teacher"
GRAPH_INPUT = "pictures"
GRAPH_OUTPUT = "detections"
GRAPH_OUTPUTS: dict[Task, str] = {
    "detector": GRAPH_OUTPUT,
    "classifier": "probabilities",
    "embedder": "embeddings",
}
TOP_CANDIDATES = 1000
"""How many of each picture's best candidates are copied back from a GPU."""


def checksum(path: Path) -> str:
    """Returns the SHA-256 of a file, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class Bundle:
    """An opened bundle. Its manifest has been read, but its other files are verified only when used."""

    folder: Path
    manifest: Manifest
    digest: str
    """A hash of the manifest. It identifies the whole model, since that holds every file's checksum."""

    @classmethod
    def open(cls, folder: Path) -> "Bundle":
        """Reads the manifest in `folder`. Raises `UserError` if it is missing, damaged or too new."""
        path = folder / MANIFEST_FILE
        if not path.is_file():
            raise UserError(f"{folder} is not a model bundle: it has no {MANIFEST_FILE}.")
        text = path.read_bytes()
        try:
            check_format(format_of(text), BUNDLE_FORMAT, f"The bundle {folder}")
            manifest = msgspec.json.decode(text, type=Manifest)
        except msgspec.DecodeError as error:
            raise UserError(f"{path} is damaged: {error}.") from error
        if any(Path(name).is_absolute() or ".." in Path(name).parts for name in manifest.checksums):
            raise UserError(f"{path} is damaged: it lists files outside the bundle.")
        return cls(folder.resolve(), manifest, hashlib.sha256(text).hexdigest()[:16])

    @property
    def graph(self) -> Path:
        """The path of the ONNX graph."""
        return self.folder / GRAPH_FILE

    @property
    def has_graph(self) -> bool:
        """Whether there is an ONNX graph. A bundle without one runs only on the torch back end."""
        return GRAPH_FILE in self.manifest.checksums

    def teacher(self) -> "Bundle":
        """Opens the teacher model, of which a distilled student's bundle holds a copy."""
        self.verify(f"{TEACHER_FOLDER}/{MANIFEST_FILE}")
        return Bundle.open(self.folder / TEACHER_FOLDER)

    def verify(self, prefix: str = "") -> None:
        """Raises `ModelError` unless each file whose path starts with `prefix` has its recorded checksum."""
        for name, expected in self.manifest.checksums.items():
            path = self.folder / name
            if name.startswith(prefix) and not (path.is_file() and checksum(path) == expected):
                raise ModelError(f"{path} is missing or damaged. Delete {self.folder} and build it again.")


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """Completes the bundle in `folder`, recording the checksum of each file that is there."""
    files = sorted(path for path in folder.rglob("*") if path.is_file() and path != folder / MANIFEST_FILE)
    checksums = {path.relative_to(folder).as_posix(): checksum(path) for path in files}
    text = encode_manifest(msgspec.structs.replace(manifest, checksums=checksums))
    (folder / MANIFEST_FILE).write_bytes(msgspec.json.format(text))


def encode_manifest(manifest: Manifest) -> bytes:
    """Returns a manifest as JSON, in the oldest format that can hold it."""
    document = msgspec.structs.asdict(manifest)
    if manifest.task == "detector":
        # Exactly format 1, so that a detector has the same digest whichever release imports it.
        del document["task"], document["framing"]
    else:
        document["format"] = BUNDLE_FORMAT
    return msgspec.json.encode(document)
