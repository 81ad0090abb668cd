"""Why a source cannot be read. Unlike FFmpeg's errors, these never quote the source or its password."""

from tracklane.engines.errors import UserError


class VideoError(UserError):
    """Its message is a clause about the source, such as "it holds no video"."""


class PasswordRefused(VideoError):
    """The camera turned the login down, and may lock us out if that happens again soon."""


class StillWaiting(VideoError):
    """The camera has not answered in the usual time, but the attempt goes on, since it may only be slow."""
