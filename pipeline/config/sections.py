"""Checks the names and the types of the settings in one section of the configuration file."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import msgspec

from tracklane.engines.errors import UserError, suggestion

_ALIASES = {"meters": "metres"}

Section = TypeVar("Section", bound=msgspec.Struct)


def setting_name(written: Any, aliases: Mapping[str, str] = _ALIASES) -> str:
    """Returns a key in its standard spelling, so that `Max FPS` and `max-fps` both mean `max_fps`."""
    name = str(written).lower().replace("-", "_").replace(" ", "_")
    return aliases.get(name, name)


def named_settings(
    raw: Any, known: Sequence[str], where: str, aliases: Mapping[str, str] = _ALIASES
) -> dict[str, Any]:
    """Returns a section's values by their standard names. `where` names the section in error messages."""
    if not isinstance(raw, dict):
        raise UserError(f"{where} must hold settings as `name: value` lines ({', '.join(known)}).")
    settings: dict[str, Any] = {}
    for written, value in raw.items():
        key = setting_name(written, aliases)
        if key not in known:
            # `source:rtsp://...`, without its space, is one long key that may hold a password.
            shown = str(written).partition(":")[0]
            hint = suggestion(shown, known) or f" It can have: {', '.join(known)}."
            raise UserError(f"{where} has an unknown setting {shown!r}.{hint}")
        if key in settings:
            raise UserError(f"{where} has {key!r} twice.")
        settings[key] = value
    return settings


def to_section(settings: Mapping[str, Any], section_type: type[Section], where: str) -> Section:
    """Converts settings to a struct. One that is None counts as not given."""
    given = {key: value for key, value in settings.items() if value is not None}
    try:
        return msgspec.convert(given, section_type, strict=False)
    except msgspec.ValidationError as error:
        raise UserError(f"in {where}: {str(error).replace('$.', '')}.") from None
