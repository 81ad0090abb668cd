"""The back ends, devices and precisions that could run a model on this machine, in order of preference."""

import importlib.util
import os
import platform
from typing import NamedTuple

from tracklane.engines import gpus
from tracklane.engines.backends.tensorrt import tensorrt_module
from tracklane.engines.bundle import Bundle
from tracklane.engines.errors import MissingLibrary, UserError
from tracklane.engines.preset import preset_file
from tracklane.engines.runner import Runner

PRECISION_VARIABLE = "TRACKLANE_CPU_PRECISION"
_CPU_PRECISIONS = ("auto", "int8", "float", "fp32")
_FASTER_IN_INT8 = ("x86_64", "AMD64")
"""The architectures on which OpenVINO has INT8 kernels for every layer that a preset quantises."""


class Candidate(NamedTuple):
    """One way to run a model: a back end, a device and a precision."""

    backend: str
    gpu: int | None
    """The GPU's number, or None for the CPU."""
    precision: str | None = None
    """None stands for the precision that the bundle was built in, or else the back end's floating point."""

    def __str__(self) -> str:
        device = "the CPU" if self.gpu is None else f"GPU {self.gpu}"
        return f"{self.backend} on {device}" + (f" in {self.precision}" if self.precision else "")

    def open(self, bundle: Bundle) -> Runner:
        """Imports the back end and loads the model, without any check."""
        # Each back end's library is heavy or optional, so only the chosen one is imported.
        if self.backend == "openvino":
            from tracklane.engines.backends.openvino.runner import OpenVinoRunner  # noqa: PLC0415

            return OpenVinoRunner(bundle, self.precision)
        if self.gpu is None:
            from tracklane.engines.backends.torch.cpu_runner import TorchCpuRunner  # noqa: PLC0415

            return TorchCpuRunner(bundle)
        if self.backend == "torch":
            from tracklane.engines.backends.torch.cuda_runner import TorchCudaRunner  # noqa: PLC0415

            return TorchCudaRunner(bundle, self.gpu, self.precision)
        from tracklane.engines.backends.tensorrt.runner import TensorRtRunner  # noqa: PLC0415

        return TensorRtRunner(bundle, self.gpu, self.precision)


_TORCH_ON_CPU = Candidate("torch", gpu=None)


def can_run_tensorrt() -> bool:
    """Returns whether this machine has an NVIDIA GPU, TensorRT and PyCUDA."""
    return bool(gpus.gpu_names() and tensorrt_module() and importlib.util.find_spec("pycuda"))


def has_torch() -> bool:
    """Returns whether torch is installed, without importing it. A serving install leaves it out."""
    return importlib.util.find_spec("torch") is not None


def installed_backends(device: int | None = None) -> list[Candidate]:
    """Lists each back end that has its libraries and its hardware, the fastest first. None is imported."""
    found = []
    if can_run_tensorrt():
        found.append(Candidate("tensorrt", gpu=device or 0))
    if gpus.gpu_names() and has_torch():
        found.append(Candidate("torch", gpu=device or 0))
    found.append(Candidate("openvino", gpu=None))
    if has_torch():
        found.append(_TORCH_ON_CPU)
    return found


def list_candidates(bundle: Bundle, backend: str, device: int | None) -> list[Candidate]:
    """Lists the ways to run a model that `--backend` and `--device` allow, in the order to try them.

    Each back end comes in each of its precisions, from the fastest to fp32.
    Raises `UserError` if there is no way.
    """
    if device is not None:
        gpus.gpu_name(device)  # Refuses a GPU that does not exist.
    if not bundle.has_graph and backend not in ("auto", "torch"):
        raise UserError(f"{bundle.manifest.name} has no ONNX graph, so only --backend torch can run it.")
    if not bundle.has_graph and not has_torch():
        raise MissingLibrary(f"{bundle.manifest.name} has no ONNX graph, so it", "torch")
    if backend == "torch" and not has_torch():
        raise MissingLibrary("--backend torch", "torch")

    return [
        candidate._replace(precision=precision)
        for candidate in _allowed_backends(bundle, backend, device)
        for precision in _precisions(bundle, candidate)
    ]


def _precisions(bundle: Bundle, candidate: Candidate) -> list[str | None]:
    """Lists the precisions to try on a back end. No timing decides, so that every run chooses alike."""
    if candidate == _TORCH_ON_CPU:  # That one computes only in fp32.
        return [None]
    build = bundle.manifest.build_for("openvino")
    if candidate.backend != "openvino" or (build and build.precision):
        return [None, "fp32"]
    wanted = os.environ.get(PRECISION_VARIABLE, "").lower() or "auto"
    if wanted not in _CPU_PRECISIONS:
        raise UserError(f"{PRECISION_VARIABLE} is {wanted!r}. Give one of {', '.join(_CPU_PRECISIONS)}.")
    if wanted == "fp32":
        return ["fp32"]
    wants_int8 = wanted == "int8" or (wanted == "auto" and platform.machine() in _FASTER_IN_INT8)
    return ["int8", None, "fp32"] if wants_int8 and preset_file(bundle.manifest) else [None, "fp32"]


def _allowed_backends(bundle: Bundle, backend: str, device: int | None) -> list[Candidate]:
    """Lists the back ends that the options allow. For `auto`, the one that the bundle was built for leads."""
    if backend == "tensorrt":
        return [Candidate(backend, gpu=device or 0)]  # Opening it says what is missing.
    if backend == "torch" and device is not None:
        return [Candidate(backend, gpu=device)]
    usable = [each for each in installed_backends(device) if bundle.has_graph or each.backend == "torch"]
    if backend != "auto":
        return [each for each in usable if each.backend == backend]
    built = [each for each in usable if bundle.manifest.build_for(each.backend)][:1]
    return built + [each for each in usable if each not in built]
