"""Stands in for NVIDIA's management library on a machine with one GPU."""

from types import SimpleNamespace

_REPLIES = {
    "nvmlInit": None,
    "nvmlDeviceGetCount": 1,
    "nvmlDeviceGetHandleByIndex": "handle",
    "nvmlDeviceGetMemoryInfo": SimpleNamespace(used=2**30),
    "nvmlDeviceGetUtilizationRates": SimpleNamespace(gpu=40),
    "nvmlDeviceGetDecoderUtilization": [25, 1000],
}
globals().update({name: lambda *_, reply=reply: reply for name, reply in _REPLIES.items()})


class NVMLError(Exception):
    pass
