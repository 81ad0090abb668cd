"""The back ends, devices and precisions that could run a model on this machine, in order of preference."""

import importlib.util
from typing import NamedTuple

from tracklane.engines import gpus
from tracklane.engines.backends import Runner, tensorrt_module
from tracklane.engines.bundle import Bundle
from tracklane.engines.errors import UserError


class Candidate(NamedTuple):
    """One way to run a model."""

    backend: str
    gpu: int | None
    """The GPU's number, or None for the CPU."""
    precision: str | None = None
    """None for the one that the bundle was built in, else the back end's default."""

    def __str__(self) -> str:
        place = "the CPU" if self.gpu is None else f"GPU {self.gpu}"
        return f"{self.backend} on {place}" + (f" in {self.precision}" if self.precision else "")

    def open(self, bundle: Bundle) -> Runner:
        """Imports the back end and loads the model, without any check."""
        if self.backend == "openvino":
            from tracklane.engines.backends.openvino.runner import OpenVinoRunner

            return OpenVinoRunner(bundle, self.precision)
        if self.gpu is None:
            from tracklane.engines.backends.torch.cpu_runner import TorchCpuRunner

            return TorchCpuRunner(bundle)
        if self.backend == "torch":
            from tracklane.engines.backends.torch.cuda_runner import TorchCudaRunner

            return TorchCudaRunner(bundle, self.gpu, self.precision)
        from tracklane.engines.backends.tensorrt.runner import TensorRtRunner

        return TensorRtRunner(bundle, self.gpu, self.precision)


def can_run_tensorrt() -> bool:
    return bool(gpus.gpu_names() and tensorrt_module() and importlib.util.find_spec("pycuda"))


def installed_backends(device: int | None = None) -> list[Candidate]:
    """Each back end that has its libraries and its hardware, the fastest first. None is imported."""
    found = [Candidate("tensorrt", device or 0)] if can_run_tensorrt() else []
    if gpus.gpu_names():
        found.append(Candidate("torch", device or 0))
    return [*found, Candidate("openvino", None), Candidate("torch", None)]


def list_candidates(bundle: Bundle, backend: str, device: int | None) -> list[Candidate]:
    """What `--backend` and `--device` allow, in the order to try. Each back end is followed by its fp32."""
    if device is not None:
        gpus.gpu_name(device)
    if not bundle.has_graph and backend not in ("auto", "torch"):
        raise UserError(f"{bundle.manifest.name} has no ONNX graph, so only --backend torch can run it.")
    allowed = [each for each in installed_backends(device) if bundle.has_graph or each.backend == "torch"]
    if backend == "tensorrt":
        allowed = [Candidate(backend, device or 0)]  # Opening it says what is missing.
    elif backend == "torch" and device is not None:
        allowed = [Candidate(backend, device)]
    elif backend != "auto":
        allowed = [each for each in allowed if each.backend == backend]
    elif build := bundle.manifest.build:
        built = [each for each in allowed if each.backend == build.backend][:1]
        allowed = built + [each for each in allowed if each not in built]

    candidates = []
    for each in allowed:
        candidates.append(each)
        if each != Candidate("torch", None):  # That one computes only in fp32.
            candidates.append(each._replace(precision="fp32"))
    return candidates
