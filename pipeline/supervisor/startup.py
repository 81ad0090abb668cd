"""Steps that `tracklane run` and `tracklane stage` both take as they start."""

import logging
import os
from typing import TYPE_CHECKING

from tracklane.pipeline.transport.connection import Servers, writes_to_disk

if TYPE_CHECKING:
    from tracklane.pipeline.web.server import Monitor

log = logging.getLogger(__name__)


def open_monitor(host: str, port: int | None) -> "Monitor | None":
    """Starts the server of the web view and the metrics, if a port is given."""
    if port is None:
        return None
    # Flask is slow to import, and most processes serve nothing.
    from tracklane.pipeline.web.server import Monitor  # noqa: PLC0415

    return Monitor(host, port, os.environ.get("TRACKLANE_TOKEN"), os.environ.get("TRACKLANE_VIEW_TOKEN"))


def monitor_addresses(monitor: "Monitor") -> str:
    """The two lines that tell the user where the metrics and the web view are."""
    return f"Metrics: {monitor.url}/metrics\nWeb view: {monitor.view_url}"


def warn_if_pictures_reach_disk(servers: Servers) -> None:
    """Warns if the Redis that holds the queues of pictures may save them."""
    if writes_to_disk(servers.queues):
        log.warning(
            "This Redis may save to disk, and a snapshot may catch pictures that wait for the detector. "
            "To rule that out, give a --queue-redis that does not save."
        )
