"""Reads a camera's `attributes` and `search`, and checks what they name. No function is imported or run."""

import importlib.util
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from tracklane.engines.errors import UserError, suggestion
from tracklane.engines.manifest import plain_label
from tracklane.engines.store import get_bundle, locate_model
from tracklane.pipeline.config.sections import named_settings, to_section
from tracklane.pipeline.domain.attributes import (
    ENTRY_POINTS,
    MAX_ATTRIBUTES,
    MAX_NAME_LENGTH,
    AttributeSettings,
    SearchSettings,
    SecondStage,
)
from tracklane.pipeline.domain.cameras import CameraOptions, split_classes

_Settings = TypeVar("_Settings", AttributeSettings, SearchSettings)
_Options = TypeVar("_Options", bound=CameraOptions)
_SWITCHES = {"true": True, "on": True, "yes": True, "false": False, "off": False, "no": False}


def parse_attributes(raw: Any, where: str) -> dict[str, AttributeSettings]:
    """Converts `attributes`. Each may also be only its model."""
    if not isinstance(raw, dict):
        raise UserError(f"`attributes` of {where} gives each a name, as in `type: {{model: vehicle-types}}`.")
    if len(raw) > MAX_ATTRIBUTES:
        raise UserError(f"{where} has {len(raw)} attributes, and {MAX_ATTRIBUTES} are the most.")
    attributes: dict[str, AttributeSettings] = {}
    for written, entry in raw.items():
        name = str(written).strip()
        if not (name and name.isprintable() and len(name) <= MAX_NAME_LENGTH):
            raise UserError(
                f"in {where}: an attribute's name is 1 to {MAX_NAME_LENGTH} printable characters, "
                f"and not {name[:MAX_NAME_LENGTH]!r}."
            )
        if plain_label(name) in map(plain_label, attributes):
            raise UserError(f"{where} has the attribute {name!r} twice.")
        here = f"attribute {name!r} of {where}"
        settings = _parse({"model": entry} if isinstance(entry, str) else entry, AttributeSettings, here)
        if bool(settings.model) == bool(settings.function):
            raise UserError(f"{here} needs either a `model` or a `function`.")
        attributes[name] = settings
    return attributes


def parse_search(raw: Any, where: str) -> SearchSettings | bool:
    """Converts `search`, which may also be only a word for on or off."""
    if isinstance(raw, dict):
        return _parse(raw, SearchSettings, f"`search` of {where}")
    if (switch := _SWITCHES.get(str(raw).strip().lower())) is None:
        raise UserError(f"`search` of {where} is true, false or `{{model: EMBEDDER}}`, and not {raw!r}.")
    return switch


def with_second_stages_located(options: _Options, folder: Path) -> _Options:
    """Returns the options with absolute paths for those models and functions that are paths from `folder`."""

    def located(settings: _Settings) -> _Settings:
        if settings.model:
            return replace(settings, model=locate_model(settings.model, folder))
        if isinstance(settings, AttributeSettings):
            place, _, member = (settings.function or "").rpartition(":")
            if place.endswith(".py"):
                return replace(
                    settings, function=f"{(folder / Path(place).expanduser()).absolute()}:{member}"
                )
        return settings

    attributes = options.attributes and {name: located(each) for name, each in options.attributes.items()}
    search = located(options.search) if isinstance(options.search, SearchSettings) else options.search
    return replace(options, attributes=attributes, search=search)


def check_second_stage(stage: SecondStage, here: bool = True) -> None:
    """Raises `UserError` for a model that cannot be opened, or a function that is nowhere to be found.

    `here` says that it is to run on this machine. Otherwise what the workers alone may have goes unchecked.
    """
    if stage.kind == "function":
        _check_function(stage.source, here)
    elif here or Path(stage.source).exists() or not Path(stage.source).is_absolute():
        get_bundle(stage.source, task=stage.kind)


def _check_function(name: str, here: bool) -> None:
    place, _, member = name.rpartition(":")
    if name.endswith(".py") or (place and not member.isidentifier()):
        raise UserError(f"The function {name} is to be written as FILE.py:NAME or MODULE:NAME.")
    if not here:
        return
    if not place:
        if name not in (known := entry_points(group=ENTRY_POINTS).names):
            hint = suggestion(name, known) or " For one of your own, write FILE.py:NAME."
            raise UserError(f"No installed package offers the function {name!r}.{hint}")
    elif place.endswith(".py"):
        if not Path(place).is_file():
            raise UserError(f"The function {member} cannot be loaded: there is no file {place}.")
    elif not ((package := place.partition(".")[0]) and importlib.util.find_spec(package)):
        raise UserError(f"The module {place} is not installed. For a file, write {place}.py:{member}.")


def _parse(raw: Any, settings_type: type[_Settings], where: str) -> _Settings:
    named = named_settings(raw, settings_type.__struct_fields__, where)
    if isinstance(classes := named.get("classes"), str):
        named["classes"] = split_classes(classes)
    return to_section(named, settings_type, where)
