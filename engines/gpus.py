"""Asks the NVIDIA driver about the GPUs that this process may use. Loading torch for that takes seconds."""

import ctypes
import functools

from tracklane.engines.errors import UserError

REQUIREMENTS = "The default libraries need NVIDIA driver 580 or later, and compute capability 7.5 or later."
_DRIVER_LIBRARY = "libcuda.so.1"
_SUCCESS = 0
_STREAM_NON_BLOCKING = 1


@functools.cache
def gpu_names() -> tuple[str, ...]:
    """Returns the GPUs' names by device number, or () without a driver. CUDA_VISIBLE_DEVICES applies."""
    try:
        driver = ctypes.CDLL(_DRIVER_LIBRARY)
    except OSError:
        return ()
    count = ctypes.c_int()
    if driver.cuInit(0) != _SUCCESS or driver.cuDeviceGetCount(ctypes.byref(count)) != _SUCCESS:
        return ()
    device = ctypes.c_int()
    name = ctypes.create_string_buffer(256)
    names = []
    for number in range(count.value):
        driver.cuDeviceGet(ctypes.byref(device), number)
        driver.cuDeviceGetName(name, len(name), device)
        names.append(name.value.decode())
    return tuple(names)


def gpu_name(device: int) -> str:
    """Returns one GPU's name. Raises `UserError` if there is no such GPU."""
    names = gpu_names()
    if device >= len(names):
        present = ", ".join(f"{number} ({name})" for number, name in enumerate(names)) or "no NVIDIA GPU"
        raise UserError(f"There is no GPU {device}: this machine has {present}.")
    return names[device]


@functools.cache
def driver_version() -> str:
    """Returns a version such as 580.65.06, or "unknown" where NVIDIA's management library is missing."""
    import pynvml  # noqa: PLC0415  (heavy, and needed only with a GPU)

    try:
        pynvml.nvmlInit()
        return str(pynvml.nvmlSystemGetDriverVersion())
    except pynvml.NVMLError:
        return "unknown"


def decoder_load(device: int) -> float | None:
    """Returns how busy all processes keep a GPU's video decoder, from 0 to 1, or None if unknown."""
    import pynvml  # noqa: PLC0415  (heavy, and needed only with a GPU)

    try:
        pynvml.nvmlInit()
        # NVML numbers GPUs in another order than CUDA, and ignores CUDA_VISIBLE_DEVICES.
        handle = pynvml.nvmlDeviceGetHandleByPciBusId(_pci_address(device))
        percent, _period = pynvml.nvmlDeviceGetDecoderUtilization(handle)
        return float(percent) / 100
    except pynvml.NVMLError:
        return None


def create_stream() -> int:
    """Returns the handle of a new, non-blocking stream in this thread's CUDA context."""
    stream = ctypes.c_void_p()
    if status := ctypes.CDLL(_DRIVER_LIBRARY).cuStreamCreate(ctypes.byref(stream), _STREAM_NON_BLOCKING):
        raise RuntimeError(f"CUDA cannot create a stream (error {status}).")
    return stream.value or 0


@functools.cache
def _pci_address(device: int) -> str:
    """Returns the PCI bus ID of the GPU that has this CUDA device number."""
    driver = ctypes.CDLL(_DRIVER_LIBRARY)
    handle = ctypes.c_int()
    address = ctypes.create_string_buffer(32)
    driver.cuInit(0)
    driver.cuDeviceGet(ctypes.byref(handle), device)
    driver.cuDeviceGetPCIBusId(address, len(address), handle)
    return address.value.decode()
