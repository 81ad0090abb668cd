"""What becomes of a camera's frames while its scene is still."""

from enum import StrEnum


class StillDecoding(StrEnum):
    """Whether a still scene's frames go undecoded, or else what prevents that."""

    UNKNOWN = ""
    SKIPPED = "skipped"
    NOISY = "noisy"
    MISSED = "missed"
    KEYFRAMES = "keyframes"

    @property
    def advice(self) -> str:
        """Why the frames are decoded, and the camera setting that would spare them. Empty if all is well."""
        return _ADVICE.get(self, "")


_ADVICE = {
    StillDecoding.NOISY: (
        "its packets are too large or uneven to show a small object; set the camera to a variable bit rate "
        "(constant quality), and turn its noise reduction up or its quality down"
    ),
    StillDecoding.MISSED: (
        "its packets have failed to show a change; set the camera to a variable bit rate (constant quality)"
    ),
    StillDecoding.KEYFRAMES: "of its keyframes; set the camera to H.264 or HEVC, with a keyframe every 2 s",
}
