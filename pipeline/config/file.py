"""The configuration file."""

import re
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
import yaml
from msgspec import Meta, Struct
from msgspec.structs import replace

from tracklane.engines.errors import UserError, suggestion
from tracklane.engines.store import locate_model
from tracklane.pipeline.config.yaml_file import read_yaml
from tracklane.pipeline.domain.cameras import MAX_CAMERAS, CameraOptions, check_name, split_classes
from tracklane.pipeline.domain.redaction import VARIABLE, without_secrets
from tracklane.pipeline.domain.shapes import Line, Polygon, Shapes, Zone
from tracklane.pipeline.domain.sources import check_source, stored_form

CONFIG_VERSION = 1

Section = TypeVar("Section", bound=Struct)
Options = TypeVar("Options", bound=CameraOptions)


class CameraSection(CameraOptions, frozen=True, kw_only=True):
    source: Annotated[str, Meta(min_length=1)]
    loop: bool = False
    start_time: float | None = None
    lines: dict[str, Line] = {}
    zones: dict[str, Zone] = {}
    ignore: dict[str, Polygon] = {}

    @property
    def shapes(self) -> Shapes:
        return Shapes(self.lines, self.zones, self.ignore)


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


def load_config(path: Path) -> Config:
    """Relative paths in the file start from its folder."""
    try:
        file = _section(read_yaml(path) or {}, _File, "the file")
        if file.version != CONFIG_VERSION:
            raise UserError(f"this release reads version {CONFIG_VERSION}, not {file.version}.")
        if len(file.cameras) > MAX_CAMERAS:
            raise UserError(f"it names {len(file.cameras)} cameras, and {MAX_CAMERAS} are the most.")
        defaults = _with_model_from(path.parent, _section(file.defaults, CameraOptions, "defaults"))
        cameras = {name: camera_section(name, entry, path.parent) for name, entry in file.cameras.items()}
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    return Config(file.model and locate_model(file.model, path.parent), defaults, cameras)


def _with_model_from(folder: Path, options: Options) -> Options:
    return replace(options, model=options.model and locate_model(options.model, folder))


def write_config(config: Config) -> tuple[str, list[str]]:
    """Its YAML, and the variables that stand there for passwords."""
    cameras: dict[str, Any] = {}
    variables: list[str] = []
    # Given a name that is in use, one camera would be sent another's password.
    in_use = (name for section in config.cameras.values() for name in VARIABLE.findall(section.source))
    stems = {name.partition("_PASSWORD")[0] for name in in_use}
    for name, section in config.cameras.items():
        stem = re.sub(r"[^A-Z0-9]+", "_", name.upper()).strip("_")
        while not stem[:1].isalpha() or stem in stems:
            stem = f"CAMERA_{len(cameras) + 1}_{stem}".rstrip("_")
        stems.add(stem)
        source, needed = without_secrets(section.source, f"{stem}_PASSWORD")
        cameras[name] = {"source": source} | _plain(replace(section, source=source))
        variables += needed
    file = {"version": CONFIG_VERSION, "model": config.model, "defaults": _plain(config.defaults)}
    given = {key: value for key, value in file.items() if value} | {"cameras": cameras}
    return yaml.safe_dump(given, sort_keys=False, allow_unicode=True, width=10**6), variables


def _plain(section: Struct) -> dict[str, Any]:
    return msgspec.json.decode(msgspec.json.encode(section), type=dict[str, Any])


def camera_section(name: str, entry: Any, folder: Path = Path()) -> CameraSection:
    check_name(name)
    if isinstance(entry, str) and entry.lower().startswith("source:"):
        raise UserError(f"camera {name!r} needs a space after `source:`.")
    entry = entry if isinstance(entry, dict) else {"source": entry}
    camera = _with_model_from(folder, _section(entry, CameraSection, f"camera {name!r}"))
    try:
        camera.shapes.checked()
        check_source(camera.source, folder)
    except UserError as error:
        raise UserError(f"in camera {name!r}: {error}") from None
    return replace(camera, source=stored_form(camera.source, folder))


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
            zones = {
                name: {"points": zone} if isinstance(zone, list) else zone for name, zone in value.items()
            }
            return {name: _section(zone, Zone, f"zone {name!r} of {where}") for name, zone in zones.items()}
        case "ignore", list():
            return {f"region {number}": points for number, points in enumerate(value, 1)}
        case "start_time", datetime():
            return value.timestamp()
        case "guard", str():
            return {"on": True, "yes": True, "off": False, "no": False}.get(value.lower(), value)
        case "detect_every", str():
            return int(value) if value.isdecimal() else value.lower()
    return value
