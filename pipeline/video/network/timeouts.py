"""How long to wait for a camera, and what to tell the user when the wait is over."""

SILENCE_SECONDS = 5.0
"""A camera that is silent for this long is offline."""
HANDSHAKE_SECONDS = 60.0
"""How long an attempt to connect goes on. Some cameras and recorders take half a minute to start a stream."""


def no_answer(seconds: float) -> str:
    """Returns the reason to show for a camera that has been silent for `seconds`."""
    return f"no answer within {seconds:g} s: check the camera's address, power and network"
