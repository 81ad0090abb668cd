"""The configuration file."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
import yaml
from msgspec import Meta, Struct

from engines.errors import UserError, suggestion
from pipeline.cameras import CameraOptions, split_classes
from pipeline.sources import Kind, has_variables, kind_of

log = logging.getLogger(__name__)

CONFIG_VERSION = 1
MAX_CONFIG_BYTES = 16 * 2**20
MAX_CONFIG_DEPTH = 20

Fraction = Annotated[float, Meta(ge=0, le=1)]
Point = tuple[Fraction, Fraction]
Section = TypeVar("Section", bound=Struct)


class Zone(Struct, frozen=True):
    points: Annotated[list[Point], Meta(min_length=3)]
    dwell_seconds: Annotated[float, Meta(gt=0)] | None = None


class CameraSection(CameraOptions, frozen=True, kw_only=True):
    source: Annotated[str, Meta(min_length=1)]
    loop: bool = False
    lines: dict[str, tuple[Point, Point]] = {}
    zones: dict[str, Zone] = {}


class _File(Struct, frozen=True):
    version: int = CONFIG_VERSION
    model: str | None = None
    defaults: dict[str, Any] = {}
    cameras: dict[str, Any] = {}


@dataclass(frozen=True)
class Config:
    model: str | None = None
    defaults: CameraOptions = field(default_factory=CameraOptions)
    cameras: dict[str, CameraSection] = field(default_factory=dict)


class _Loader(yaml.SafeLoader):
    """Keeps keys as typed (a camera may be named `01` or `no`), and refuses a key that is given twice."""

    _depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._depth += 1
        if self._depth > MAX_CONFIG_DEPTH:
            raise yaml.MarkedYAMLError(problem="nested too deeply", problem_mark=self.get_mark())
        node = super().compose_node(parent, index)
        self._depth -= 1
        if isinstance(node, yaml.MappingNode):
            seen = set()
            for key, _ in node.value:
                if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                    if key.value in seen:
                        problem = f"{key.value!r} is given twice"
                        raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                    seen.add(key.value)
                    key.tag = "tag:yaml.org,2002:str"
        return node


def load_config(path: Path) -> Config:
    """Relative paths in the file start from its folder."""
    try:
        file = _section(_read(path), _File, "the file")
        if file.version != CONFIG_VERSION:
            raise UserError(f"this release reads version {CONFIG_VERSION}, not {file.version}.")
        defaults = _section(file.defaults, CameraOptions, "defaults")
        cameras = {name: _camera(name, entry, path.parent) for name, entry in file.cameras.items()}
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    if any(camera.lines or camera.zones for camera in cameras.values()):
        log.warning("%s: this release checks lines and zones, but reports no events for them.", path)
    model = file.model
    if model and (beside := path.parent / model).exists():
        model = str(beside)
    return Config(model, defaults, cameras)


def _read(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            text = file.read(MAX_CONFIG_BYTES + 1)
        if len(text) > MAX_CONFIG_BYTES:
            raise UserError(f"a configuration may hold {MAX_CONFIG_BYTES // 2**20} MB at most.")
        return yaml.load(text, _Loader) or {}
    except OSError as error:
        raise UserError(f"{error.strerror}.") from None
    except yaml.MarkedYAMLError as error:  # Its own text would quote the line, password and all.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(f"line {line} is not valid YAML: {error.problem}.") from None
    except yaml.YAMLError:
        raise UserError("it is not text in UTF-8 or UTF-16. Save it as UTF-8.") from None
    except ValueError as error:  # Such as a date that does not exist.
        raise UserError(f"it is not valid YAML: {error}.") from None


def _camera(name: str, entry: Any, folder: Path) -> CameraSection:
    if isinstance(entry, str) and entry.lower().startswith("source:"):
        raise UserError(f"camera {name!r} needs a space after `source:`.")
    entry = entry if isinstance(entry, dict) else {"source": entry}
    camera = _section(entry, CameraSection, f"camera {name!r}")
    if kind_of(camera.source) is Kind.PATH and not has_variables(camera.source):
        return msgspec.structs.replace(camera, source=str(folder / Path(camera.source).expanduser()))
    return camera


def _section(raw: Any, kind: type[Section], where: str) -> Section:
    known = kind.__struct_fields__
    if not isinstance(raw, dict):
        raise UserError(f"{where} must hold settings as `name: value` lines ({', '.join(known)}).")
    settings: dict[str, Any] = {}
    for written, value in raw.items():
        key = str(written).lower().replace("-", "_").replace(" ", "_")
        if key not in known:
            # `source:rtsp://...`, without its space, is one long key that may hold a password.
            shown = str(written).partition(":")[0]
            hint = suggestion(shown, known) or f" It can have: {', '.join(known)}."
            raise UserError(f"{where} has an unknown setting {shown!r}.{hint}")
        if key in settings:
            raise UserError(f"{where} has {key!r} twice.")
        settings[key] = _as_meant(key, value, where)
    try:
        given = {key: value for key, value in settings.items() if value is not None}
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        raise UserError(f"in {where}: {str(error).replace('$.', '')}.") from None


def _as_meant(key: str, value: Any, where: str) -> Any:
    match key, value:
        case "classes", str():
            return split_classes(value)
        case "source", int():  # A device's number.
            return str(value)
        case "zones", dict():
            return {name: _section(zone, Zone, f"zone {name!r} of {where}") for name, zone in value.items()}
        case "detect_every", str():
            return int(value) if value.isdecimal() else value.lower()
    return value
