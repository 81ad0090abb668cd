"""Finds out whether this CPU's INT8 kernels can take weights of a full 8 bits."""

from typing import Any

import numpy as np
import openvino
from openvino import opset13 as ops

_CHANNELS = 16


def exact_weight_bits(core: Any) -> int:
    """Returns 8 if a convolution of the largest inputs and weights comes out right, and otherwise 7.

    Without VNNI, an x86 CPU adds two products in 16 bits, and that sum saturates. Trying it is surer than
    reading the CPU's flags, since OpenVINO may not use every instruction that there is.
    """
    low, high = np.float32(0), np.float32(255)
    pixels = ops.parameter([1, _CHANNELS, 1, 1], np.float32)
    quantised = ops.fake_quantize(pixels, low, high, low, high, levels=256)
    integers = ops.constant(np.full((_CHANNELS, _CHANNELS, 1, 1), 127, np.int8))
    weights = ops.multiply(ops.convert(integers, np.float32), np.float32(1 / 127))
    sums = ops.convolution(quantised, weights, [1, 1], [0, 0], [0, 0], [1, 1])
    compiled = core.compile_model(openvino.Model([sums], [pixels]), "CPU")
    found = compiled(np.full((1, _CHANNELS, 1, 1), high))[0]
    return 8 if np.allclose(found, _CHANNELS * high, rtol=0.02) else 7
