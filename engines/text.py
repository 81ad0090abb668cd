"""Turns the bytes of a file that a person or another program saved into text."""

import json


def encoding_of(start: bytes) -> str:
    """The codec of a file that begins with these bytes: UTF-8, UTF-16 or UTF-32, with or without a BOM."""
    return json.detect_encoding(start)


def decode_text(content: bytes, errors: str = "strict") -> str:
    """The text of a whole file. `errors` is as for `bytes.decode`."""
    return content.decode(encoding_of(content), errors)
