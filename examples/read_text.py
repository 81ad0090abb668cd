"""An attribute function that reads the text on an object, such as a parcel's label or a bus's number.

It uses RapidOCR, whose models come with its package. That asks for an OpenCV of its own, which would replace
Tracklane's, so install it like this:

    pip install --no-deps rapidocr && pip install colorlog omegaconf pyclipper shapely

Then give a camera `attributes: {text: {function: "examples/read_text.py:read_text"}}`.
"""

from rapidocr import RapidOCR

# This runs once, when the function is loaded. By default RapidOCR would enlarge each crop to 736 pixels.
reader = RapidOCR(
    params={
        "Global.log_level": "error",
        "Det.limit_side_len": 192,
        "EngineConfig.onnxruntime.intra_op_num_threads": 1,
    }
)


def read_text(crops):
    """Returns the text and its score for each RGB crop, or None for one that shows no text."""
    readings = (reader(crop[..., ::-1]) for crop in crops)  # RapidOCR takes BGR.
    return [(" ".join(each.txts), min(each.scores)) if each.txts else None for each in readings]
