"""Streaming video analytics: cameras in, tracked objects and counts out.

`track` runs the pipeline on one source within your own process. `Client` reads the results of a running
`tracklane run` from Redis.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tracklane.api.client import Client
    from tracklane.api.result import Result
    from tracklane.api.tables import to_dataframe
    from tracklane.api.tracking import track
    from tracklane.engines.errors import UserError
    from tracklane.pipeline.domain.messages import EventMessage, FrameMessage, TrackedObject

__all__ = [
    "Client",
    "EventMessage",
    "FrameMessage",
    "Result",
    "TrackedObject",
    "UserError",
    "to_dataframe",
    "track",
]

# Each name is imported at its first use, so that a consumer or a command does not load the video libraries.
_MODULE_OF = {
    "Client": "api.client",
    "EventMessage": "pipeline.domain.messages",
    "FrameMessage": "pipeline.domain.messages",
    "Result": "api.result",
    "TrackedObject": "pipeline.domain.messages",
    "UserError": "engines.errors",
    "to_dataframe": "api.tables",
    "track": "api.tracking",
}

if not TYPE_CHECKING:  # A type checker would take this to mean that any name exists.

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
