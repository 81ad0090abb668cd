"""The NVIDIA GPUs that this process may use, from the driver itself: loading torch for that takes seconds."""

import ctypes
import functools

from engines.errors import UserError


@functools.cache
def gpu_names() -> tuple[str, ...]:
    """By device number. CUDA_VISIBLE_DEVICES applies."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return ()
    count, device, name = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(256)
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return ()
    names = []
    for number in range(count.value):
        driver.cuDeviceGet(ctypes.byref(device), number)
        driver.cuDeviceGetName(name, len(name), device)
        names.append(name.value.decode())
    return tuple(names)


def gpu_name(device: int) -> str:
    if device >= len(names := gpu_names()):
        present = ", ".join(f"{number} ({name})" for number, name in enumerate(names)) or "no NVIDIA GPU"
        raise UserError(f"There is no GPU {device}: this machine has {present}.")
    return names[device]
