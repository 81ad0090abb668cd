"""When decoding can do less than the standard asks, without the detector noticing."""

import av

from engines.manifest import InputSpec, Size

_LEAST_SHRINKING = 4
_LEAST_BITS_PER_PIXEL = 0.05
_LONGEST_GROUP = 64


def can_skip_deblocking(stream: av.VideoStream, model_input: InputSpec) -> bool:
    """Deblocking is a fifth of H.264's decoding time, and smooths edges too fine for a much smaller picture.

    Without it an error grows until the next keyframe, and faster at low bit rates. So it is skipped only
    where the file's index vouches for frequent keyframes and enough bits throughout.
    """
    picture = Size(stream.codec_context.height, stream.codec_context.width)
    if stream.codec_context.name != "h264" or not all(picture) or len(stream.index_entries) != stream.frames:
        return False
    if picture.width < _LEAST_SHRINKING * model_input.place(picture).content.width:
        return False
    group = longest = size = 0
    for entry in stream.index_entries:
        group = 1 if entry.is_keyframe else group + 1
        longest, size = max(longest, group), size + entry.size
    pixels = stream.frames * picture.height * picture.width
    return 0 < longest <= _LONGEST_GROUP and 8 * size >= _LEAST_BITS_PER_PIXEL * pixels
