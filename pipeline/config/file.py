"""Reads, checks and writes the configuration file."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
import yaml
from msgspec import Meta, Struct
from msgspec.structs import replace

from tracklane.engines.errors import UserError, suggestion
from tracklane.engines.files import check_format
from tracklane.engines.store import locate_model
from tracklane.pipeline.config.attributes import parse_attributes, parse_search, with_second_stages_located
from tracklane.pipeline.config.sections import Section, named_settings, setting_name, to_section
from tracklane.pipeline.config.yaml_file import read_yaml
from tracklane.pipeline.domain.alerts import AlertRule
from tracklane.pipeline.domain.cameras import MAX_CAMERAS, CameraOptions, check_name, split_classes
from tracklane.pipeline.domain.evidence import OBJECT_EVENTS, ClipLength, EvidenceLimits, EvidenceSettings
from tracklane.pipeline.domain.ground import Ground
from tracklane.pipeline.domain.outputs import OFF, FileSettings, HistorySettings, history_location
from tracklane.pipeline.domain.redaction import VARIABLE, without_secrets
from tracklane.pipeline.domain.shapes import Line, Polygon, Segment, Shapes, Zone
from tracklane.pipeline.domain.sources import check_source, with_absolute_paths
from tracklane.pipeline.domain.tuning import READERS, check_settings, write_aspect

CONFIG_VERSION = 1
_ENTRY_DEPTH = 5
"""How deep a camera's settings nest: the entry, its zones, one zone, that zone's points, and one point."""

Options = TypeVar("Options", bound=CameraOptions)


class CameraSection(CameraOptions, frozen=True, kw_only=True):
    """One camera's settings, as an entry under `cameras` gives them."""

    source: Annotated[str, Meta(min_length=1)]
    main_source: Annotated[str, Meta(min_length=1)] | None = None
    loop: bool = False
    """Whether a recording is played endlessly, as a live camera."""
    start_time: float | None = None
    """When a recording's first frame was taken, in Unix seconds."""
    lines: dict[str, Segment | Line] = {}
    zones: dict[str, Zone] = {}
    ignore: dict[str, Polygon] = {}

    @property
    def sources(self) -> dict[str, str]:
        """The settings that are sources, and so may hold passwords and variables."""
        return {"source": self.source} | ({"main_source": self.main_source} if self.main_source else {})

    @property
    def shapes(self) -> Shapes:
        return Shapes(lines=self.lines, zones=self.zones, ignore=self.ignore)


class _TopLevel(Struct, frozen=True):
    """The top level of the file, whose sections are not yet checked."""

    version: int = CONFIG_VERSION
    model: str | None = None
    defaults: dict[str, Any] = {}
    cameras: dict[str, Any] = {}
    files: Any = {}
    history: Any = None
    evidence: Any = None
    alerts: Any = None


@dataclass(frozen=True)
class Config:
    """The checked content of a configuration file."""

    model: str | None = None
    """The default model, for cameras that name none of their own."""
    defaults: CameraOptions = field(default_factory=CameraOptions)
    cameras: dict[str, CameraSection] = field(default_factory=dict)
    files: FileSettings = field(default_factory=FileSettings)
    history: HistorySettings = field(default_factory=HistorySettings)
    evidence: EvidenceLimits = field(default_factory=EvidenceLimits)
    alerts: tuple[AlertRule, ...] | None = None
    """None if there is no file."""


def load_config(path: Path) -> Config:
    """Reads and checks a configuration file. Relative paths in it start from its folder."""
    folder = path.parent
    try:
        content = read_yaml(path) or {}
        _check_version(content)
        file = _parse_section(content, _TopLevel, "the file")
        if len(file.cameras) > MAX_CAMERAS:
            raise UserError(f"it names {len(file.cameras)} cameras, and {MAX_CAMERAS} are the most.")
        defaults = _with_model_located(_parse_section(file.defaults, CameraOptions, "defaults"), folder)
        cameras = {name: camera_section(name, entry, folder) for name, entry in file.cameras.items()}
        files = _parse_section(file.files, FileSettings, "files")
        history = _parse_history(file.history, folder)
        evidence = _parse_evidence_limits(file.evidence)
        alerts = _parse_alerts(file, folder, [defaults, *cameras.values()])
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    model = locate_model(file.model, folder) if file.model else None
    return Config(model, defaults, cameras, files=files, history=history, evidence=evidence, alerts=alerts)


def camera_section(name: str, entry: Any, folder: Path = Path()) -> CameraSection:
    """Checks one camera's settings, and returns them with their paths made absolute from `folder`.

    `entry` is a source, or a dictionary of settings from YAML, JSON or a Python caller. A caller may give
    tuples or NumPy arrays for lists, NumPy numbers for numbers, and `Path`s for paths.
    """
    check_name(name)
    entry = _to_builtins(entry, _ENTRY_DEPTH)
    if isinstance(entry, str) and entry.lower().startswith("source:"):
        raise UserError(f"camera {name!r} needs a space after `source:`.")
    settings = entry if isinstance(entry, dict) else {"source": entry}
    camera = _with_model_located(_parse_section(settings, CameraSection, f"camera {name!r}"), folder)
    try:
        check_settings(camera, camera.shapes.checked())
        # Once a mistyped address has been made into an absolute path, no later check can recognise it.
        for source in camera.sources.values():
            check_source(source, folder)
    except UserError as error:
        raise UserError(f"in camera {name!r}: {error}") from None
    return replace(camera, **{key: with_absolute_paths(each, folder) for key, each in camera.sources.items()})


def write_config(config: Config) -> tuple[str, list[str]]:
    """Returns a configuration as YAML, and the variables that stand in it for typed passwords."""
    # If a variable's name were in use already, one camera would be sent another's password.
    used_stems = {
        variable.partition("_PASSWORD")[0]
        for section in config.cameras.values()
        for variable in VARIABLE.findall(" ".join(section.sources.values()))
    }
    cameras: dict[str, Any] = {}
    variables: list[str] = []
    for number, (name, section) in enumerate(config.cameras.items(), 1):
        stem = re.sub(r"[^A-Z0-9]+", "_", name.upper()).strip("_")
        while not stem[:1].isalpha() or stem in used_stems:
            stem = f"CAMERA_{number}_{stem}".rstrip("_")
        used_stems.add(stem)
        sources = {}
        for key, source in section.sources.items():
            variable = f"{stem}_PASSWORD" if key == "source" else f"{stem}_PASSWORD_MAIN"
            sources[key], new_variables = without_secrets(source, variable)
            variables += new_variables
        cameras[name] = sources | settings_of(replace(section, **sources))  # The sources are first.

    file: dict[str, Any] = {"version": CONFIG_VERSION}
    if config.model:
        file["model"] = config.model
    if defaults := settings_of(config.defaults):
        file["defaults"] = defaults
    file["cameras"] = cameras
    return yaml.safe_dump(file, sort_keys=False, allow_unicode=True, width=10**6), variables


def _check_version(content: Any) -> None:
    """Refuses a file of another version. This comes first, since a later one may have unknown settings."""
    if not isinstance(content, dict):
        return
    stated = {key: value for key, value in content.items() if setting_name(key) == "version"}
    version = _parse_section(stated, _TopLevel, "the file").version
    check_format(version, CONFIG_VERSION, "the file")
    if version < 1:
        raise UserError(f"this release reads version {CONFIG_VERSION}, not {version}.")


def _parse_history(raw: Any, folder: Path) -> HistorySettings:
    """Converts the `history` section, which may also be only its `url`, or a word for on or off."""
    if not isinstance(raw, dict | list):
        raw = {"url": raw}
    if isinstance(raw, dict):  # YAML reads some of those words as true and false.
        raw = {
            key: {True: None, False: OFF}[each] if isinstance(each, bool) else each
            for key, each in raw.items()
        }
    history = _parse_section(raw, HistorySettings, "history")
    return replace(history, url=history.url and history_location(history.url, folder))


def _parse_alerts(file: _TopLevel, folder: Path, sections: list[CameraOptions]) -> tuple[AlertRule, ...]:
    if not file.alerts:
        return ()
    # Checking the rules loads TLS and the time zones, which would delay the start of a run without any.
    from tracklane.pipeline.config.alerts import parse_alerts  # noqa: PLC0415

    attributes = {name for section in sections for name in section.attributes or ()}
    return parse_alerts(file.alerts, folder, file.cameras, attributes)


def _with_model_located(options: Options, folder: Path) -> Options:
    """Returns the options with each of their models as an absolute path, if it is a path from `folder`."""
    options = with_second_stages_located(options, folder)
    if options.model is None:
        return options
    return replace(options, model=locate_model(options.model, folder))


def settings_of(section: CameraOptions) -> dict[str, Any]:
    """Returns a section as plain dictionaries and lists, without the settings that have their defaults."""
    settings = msgspec.json.decode(msgspec.json.encode(section), type=dict[str, Any])
    settings.get("evidence", {}).pop("annotated", None)
    if section.aspect:
        settings["aspect"] = write_aspect(section.aspect)
    return settings


def _to_builtins(value: Any, depth: int) -> Any:
    """Returns a value in the types that YAML would give, through `depth` levels of containers."""
    if hasattr(value, "tolist"):  # An array or a number, of NumPy or a library like it.
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if depth > 0 and isinstance(value, Mapping):
        return {key: _to_builtins(item, depth - 1) for key, item in value.items()}
    if depth > 0 and isinstance(value, list | tuple):
        return [_to_builtins(item, depth - 1) for item in value]
    return value


def _parse_section(
    raw: Any, section_type: type[Section], where: str, internal: Collection[str] = ()
) -> Section:
    """Checks a mapping of settings, and converts it to a struct. `where` names it in error messages.

    The struct's `internal` fields are no settings.
    """
    known = [name for name in section_type.__struct_fields__ if name not in internal]
    named = named_settings(raw, known, where)
    settings = {key: _expand_shorthand(key, value, where) for key, value in named.items()}
    return to_section(settings, section_type, where)


def _expand_shorthand(key: str, value: Any, where: str) -> Any:
    """Returns a setting's value in its standard form, if it was written in another form that is accepted."""
    if key in READERS and value is not None:
        try:
            return READERS[key](value)
        except UserError as error:
            raise UserError(f"in {where}: {key} {error}") from None
    match key, value:
        case "classes" | "blur", str():
            return split_classes(value)
        case "evidence", _ if value is not None and where != "the file":
            return _parse_evidence(value, f"`evidence` of {where}")
        case "attributes", _ if value is not None:
            return parse_attributes(value, where)
        case "search", _ if value is not None:
            return parse_search(value, where)
        case "clip", dict():
            return _parse_section(value, ClipLength, f"`clip` in {where}")
        case "source" | "main_source", int():  # A device's number.
            return str(value)
        case "lines", dict():
            return {name: _parse_line(line, f"line {name!r} of {where}") for name, line in value.items()}
        case "ground", _ if value is not None:
            return _parse_ground(value, where)
        case "zones", dict():
            return {name: _parse_zone(zone, f"zone {name!r} of {where}") for name, zone in value.items()}
        case "ignore", list():
            return {f"region {number}": points for number, points in enumerate(value, 1)}
        case "start_time", datetime():
            return value.timestamp()
        case "guard", str():
            return {"on": True, "yes": True, "off": False, "no": False}.get(value.lower(), value)
        case "detect_every", str():
            return int(value) if value.isdecimal() else value.lower()
    return value


def _parse_line(raw: Any, where: str) -> Any:
    """Converts a line that is given as its settings. One that is only a list of points stays that."""
    return _parse_section(raw, Line, where) if isinstance(raw, dict) else raw


def _parse_ground(raw: Any, where: str) -> Ground:
    """Converts a ground calibration, and refuses one that no camera could have."""
    ground = _parse_section(raw, Ground, f"`ground` of {where}")
    try:
        return ground.checked()
    except UserError as error:
        raise UserError(f"in {where}: {error}") from None


def _parse_evidence(raw: Any, where: str) -> EvidenceSettings:
    """Converts a camera's `evidence`, which may also be only true or false."""
    if isinstance(raw, bool):
        return EvidenceSettings(snapshot=True) if raw else EvidenceSettings(snapshot=False, clip=False)
    if isinstance(raw, dict):
        raw = {
            key: split_classes(each) if setting_name(key) == "events" and isinstance(each, str) else each
            for key, each in raw.items()
        }
    evidence = _parse_section(raw, EvidenceSettings, where, internal=["annotated"])
    events = evidence.events and tuple(map(setting_name, evidence.events))
    for name in events or ():
        if name not in OBJECT_EVENTS:
            hint = suggestion(name, OBJECT_EVENTS) or f" It can have: {', '.join(OBJECT_EVENTS)}."
            raise UserError(f"{where} cannot be had for the event {name!r}.{hint}")
    return replace(evidence, events=events)


def _parse_evidence_limits(raw: Any) -> EvidenceLimits:
    """Converts the top-level `evidence`, which is easily mistaken for the cameras' setting of that name."""
    try:
        return _parse_section({} if raw is None else raw, EvidenceLimits, "the top-level `evidence`")
    except UserError as error:
        raise UserError(f"{error} What is stored is chosen under `defaults`, or under a camera.") from None


def _parse_zone(raw: Any, where: str) -> Zone:
    """Converts a zone that is given as its settings, or as only a list of points."""
    return _parse_section({"points": raw} if isinstance(raw, list) else raw, Zone, where)
