"""Turns the bytes of a file that a person or another program saved into text."""

import json


def encoding_of(start: bytes) -> str:
    """Returns the codec of a file that begins with these bytes: UTF-8, 16 or 32, with or without a BOM."""
    return json.detect_encoding(start)


def decode_text(content: bytes, errors: str = "strict") -> str:
    """Decodes a whole file in the codec that `encoding_of` finds. `errors` is as for `bytes.decode`."""
    return content.decode(encoding_of(content), errors)
