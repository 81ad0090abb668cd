"""Errors that say why a source cannot be read. Unlike FFmpeg's, they never quote its URL or password."""

from tracklane.engines.errors import UserError


class VideoError(UserError):
    """A source cannot be read. The message is a clause about it, such as "it holds no video"."""


class PasswordRefused(VideoError):
    """The camera turned the login down, and may lock us out if that happens again soon."""


class StillWaiting(VideoError):
    """The camera has not answered in the usual time, but the attempt goes on, since it may only be slow."""
