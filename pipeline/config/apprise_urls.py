"""Has Apprise read the URL of a service for phones, chat or mail."""

import logging

import apprise

from tracklane.engines.errors import UserError

# Apprise's own messages quote URLs, tokens included.
logging.getLogger(apprise.LOGGER_NAME).addHandler(logging.NullHandler())
logging.getLogger(apprise.LOGGER_NAME).propagate = False


def load_service(url: str) -> apprise.NotifyBase:
    """Returns the service that a URL names. A `UserError` has a sentence that lacks its subject."""
    # Without these masks, a message makes its reader's app fetch Apprise's logo.
    asset = apprise.AppriseAsset(
        app_id="Tracklane",
        app_desc="Tracklane",
        image_url_mask="",
        image_url_logo="",
        image_path_mask=False,
        async_mode=False,
    )
    try:
        service = apprise.Apprise.instantiate(url, asset)
    except Exception:  # Each service has a parser of its own.
        service = None
    if service is None:
        raise UserError("is not a URL that Apprise accepts. Its documentation gives each service's form.")
    return service
