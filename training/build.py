"""`tracklane build`: from a model's bundle to one with engines, which is written only if they pass."""

import contextlib
import logging
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from engines import gpus
from engines.bundle import Bundle
from engines.checks import Checker
from engines.detector import Pixels, fit_batch
from engines.errors import UserError
from engines.files import write_atomically
from engines.graphs.int8 import RANGES_FILE
from engines.manifest import Build, Manifest, Size
from engines.runners import open_runner, torch_only, usable_backends
from engines.samples import sample_pictures
from training import calibration
from training.footage import read_pictures
from training.progress import progress
from training.staging import copy_files, sealed, staging

log = logging.getLogger(__name__)

_CHECKED_PICTURES = 4


def build_bundle(
    source: Bundle,
    out: Path,
    backend: str = "auto",
    precision: str | None = None,
    size: Size | None = None,
    calibrate: str | None = None,
    device: int | None = None,
    svd: bool = False,
) -> Bundle:
    backend = "torch" if torch_only(source, backend) else backend
    backend = usable_backends()[0] if backend == "auto" else backend
    spec = source.manifest.input.with_size(size) if size else source.manifest.input
    build = _plan(backend, precision, device)
    if (precision == "int8") != bool(calibrate):
        raise UserError(
            "--precision int8 and --calibrate go together: INT8 needs video or images like yours."
        )
    pictures: Sequence[Pixels]
    if calibrate:
        pictures = list(read_pictures(calibrate, calibration.PICTURES, spec))
        if len(pictures) < calibration.LEAST_PICTURES:
            raise UserError(
                f"Calibration needs {calibration.LEAST_PICTURES} pictures, and got {len(pictures)}."
            )
    else:
        pictures = sample_pictures()

    with staging(out) as folder:
        manifest = replace(source.manifest, input=spec, build=build)
        bundle = _copy_model(source, folder, manifest)
        if svd:
            from training.trained import compress

            compress(bundle)
            bundle = sealed(folder, manifest)
        if calibrate:
            batch = fit_batch(spec, pictures, spec.place(Size(*pictures[0].shape[:2])).size)
            ranges = calibration.calibrate(bundle, batch, signed=backend == "tensorrt")
            (folder / RANGES_FILE).write_bytes(msgspec.json.encode(ranges))
            bundle = sealed(folder, manifest)
        _compile(bundle, build, device)
        bundle = sealed(folder, manifest)
        if not bundle.has_graph:
            log.info("%s runs on torch as it is, so there is nothing to compile.", manifest.name)
        elif build.checked:
            _check(bundle, pictures[1 :: max(1, len(pictures) // _CHECKED_PICTURES)], device)
        else:
            log.info("The engines cannot run here, so each will be checked when it is first loaded.")
    return Bundle.open(out)


def _plan(backend: str, precision: str | None, device: int | None) -> Build:
    """Refuses what this machine cannot build, before any time is spent."""
    if device is not None:
        gpus.gpu_name(device)
    if backend == "tensorrt":
        from engines.compilers import tensorrt

        library, precision = tensorrt.library(), precision or tensorrt.DEFAULT_PRECISION
        # TensorRT-RTX builds without a GPU or PyCUDA, which only running takes.
        present = "tensorrt" in usable_backends() if library.is_rtx else bool(gpus.gpu_names())
        if present:
            gpu = gpus.gpu_name(device or 0)
        elif library.is_rtx:
            gpu = tensorrt.ANY_RTX_GPU
        else:
            raise UserError(
                f"{library.name} builds only on the kind of GPU that will run it, and there is none."
            )
        return Build(backend=backend, precision=precision, target=library.target(gpu), checked=present)
    if backend == "openvino" and precision == "fp16":
        from engines.runners.openvino_runner import has_fp16

        if not has_fp16():
            raise UserError(
                "This CPU cannot compute in fp16. Build with --precision fp32 or int8, or leave it out."
            )
    if backend == "torch" and (precision == "int8" or (precision == "fp16" and not gpus.gpu_names())):
        raise UserError("The torch back end computes in fp32, and on a GPU in fp16. Try --backend openvino.")
    return Build(backend=backend, precision=precision)


def _copy_model(source: Bundle, folder: Path, manifest: Manifest) -> Bundle:
    """All of the source but what an earlier build added."""
    names = (
        name for name in source.manifest.checksums if not name.startswith("engines/") and name != RANGES_FILE
    )
    copy_files(source, names, folder)
    return sealed(folder, manifest)


def _compile(bundle: Bundle, build: Build, device: int | None) -> None:
    if build.backend == "openvino":
        from engines.compilers import openvino

        openvino.compile_engine(bundle, build.precision)
    elif build.backend == "tensorrt":
        from engines.compilers import tensorrt
        from engines.runners.cuda import open_gpu

        gpu = open_gpu(device or 0) if build.checked else None
        name = gpu.name if gpu else tensorrt.ANY_RTX_GPU
        for size in progress(bundle.manifest.input.sizes, "Compiling"):
            with gpu.current() if gpu else contextlib.nullcontext():
                plan = tensorrt.compile_engine(bundle, size, str(build.precision), name)
            write_atomically(bundle.folder / tensorrt.engine_file(size), plan)
            log.info("%s: compiled by %s, %.0f MB.", size, build.target, len(plan) / 1e6)


def _check(bundle: Bundle, pictures: Sequence[Pixels], device: int | None) -> None:
    assert bundle.manifest.build is not None
    checker = Checker(bundle, pictures[:_CHECKED_PICTURES])
    for size in progress(bundle.manifest.input.sizes, "Checking"):
        # A runner for each size, so that the engines need not all fit into memory.
        with contextlib.closing(open_runner(bundle, bundle.manifest.build.backend, device)) as runner:
            measured = checker.check(runner, size)
            layers = ", ".join(
                f"{count} in {name}" for name, count in runner.layer_precisions(size).most_common()
            )
            log.info("%s: agreement %.3f with %s. Layers: %s.", size, measured, runner.description, layers)
