"""`tracklane build`: compiles a model's engines into a new bundle, which is written only if they pass."""

import contextlib
import dataclasses
import itertools
import logging
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from tracklane.engines import gpus
from tracklane.engines.backends.candidates import Candidate, can_run_tensorrt, list_candidates
from tracklane.engines.backends.verdicts import VerdictFile
from tracklane.engines.bundle import Bundle
from tracklane.engines.checks import Checker
from tracklane.engines.detector import Pixels, fit_batch
from tracklane.engines.errors import ModelError, UserError, cause_of, is_transient
from tracklane.engines.files import write_atomically
from tracklane.engines.graphs.int8 import RANGES_FILE
from tracklane.engines.manifest import Build, InputSpec, Manifest, Size
from tracklane.engines.samples import samples_for
from tracklane.training import calibration
from tracklane.training.footage import is_stills, read_pictures
from tracklane.training.progress import progress
from tracklane.training.staging import copy_files, seal, staging

log = logging.getLogger(__name__)

_CHECKED_PICTURES = 4


class _Plan(NamedTuple):
    """One way to build: the back end and device to use, and what the manifest will say of the result."""

    candidate: Candidate
    build: Build


def build_bundle(
    source: Bundle,
    out: Path,
    backend: str = "auto",
    precision: str | None = None,
    size: Size | None = None,
    calibrate: str | None = None,
    device: int | None = None,
    svd: bool = False,
    aspect: float | None = None,
) -> Bundle:
    """Writes a copy of `source` with engines to `out`, and returns it.

    It uses the first back end and precision that work, among those that the arguments leave open. `size`
    replaces the model's input sizes. `calibrate` is the footage or the crops that INT8 needs. `svd`
    compresses a trained model's fully connected layers. `aspect` is the footage's true width over its
    height, if it is squeezed.
    """
    source.manifest.require_network("there is nothing to build")
    spec = source.manifest.input.with_size(size) if size else source.manifest.input
    plans = _list_plans(source, backend, precision, device)
    if (precision == "int8") != bool(calibrate):
        raise UserError(
            "--precision int8 and --calibrate go together: INT8 needs video or images like yours."
        )
    if aspect and not calibrate:
        raise UserError("--aspect is the shape of the footage for --calibrate.")
    task = source.manifest.task
    if calibrate and task != "detector" and not is_stills(calibrate):
        raise UserError(
            f"{source.manifest.name} is shown crops of objects, so give --calibrate a folder of those."
        )
    pictures = _calibration_pictures(calibrate, spec, aspect) if calibrate else samples_for(task)

    with staging(out) as folder:
        manifest = replace(source.manifest, input=spec, build=None)
        bundle = _copy_model(source, folder, manifest)
        if svd:
            from tracklane.training.trained import compress  # noqa: PLC0415  (It imports torch.)

            compress(bundle)
        for plan, fallback in itertools.zip_longest(plans, plans[1:]):
            try:
                _build_engines(folder, manifest, plan, pictures)
                break
            except Exception as error:  # Each back end has errors of its own.
                # The back end is stored in the bundle, so a transient error must not cause a fallback.
                if isinstance(error, ModelError) or is_transient(error) or fallback is None:
                    raise
                log.warning("%s falls back to %s: %s", manifest.name, fallback.candidate, cause_of(error))
                shutil.rmtree(folder / "engines", ignore_errors=True)
                (folder / RANGES_FILE).unlink(missing_ok=True)
    return Bundle.open(out)


def _calibration_pictures(source: str, spec: InputSpec, aspect: float | None) -> Sequence[Pixels]:
    pictures = list(read_pictures(source, calibration.PICTURES, spec, aspect))
    if len(pictures) < calibration.MIN_PICTURES:
        raise UserError(f"Calibration needs {calibration.MIN_PICTURES} pictures, and got {len(pictures)}.")
    return pictures


def _list_plans(source: Bundle, backend: str, precision: str | None, device: int | None) -> list[_Plan]:
    """Returns the ways to build, best first. Refuses what this machine cannot build, before time is spent."""
    unbuilt = dataclasses.replace(source, manifest=replace(source.manifest, build=None))
    plans: list[_Plan] = []
    refusals: list[UserError] = []
    for candidate in list_candidates(unbuilt, backend, device):
        if candidate.precision == "int8":
            continue  # Whether to use a preset is decided where the bundle runs.
        if precision and candidate.precision:
            continue  # It only falls back to another precision, and the user has chosen one.
        try:
            plans.append(_Plan(candidate, _describe_build(candidate, precision or candidate.precision)))
        except UserError as error:
            if not plans:
                refusals.append(error)
    if not plans:
        raise refusals[0]
    for cause in dict.fromkeys(map(str, refusals)):
        log.warning("%s falls back to %s: %s", source.manifest.name, plans[0].candidate, cause)
    return plans


def _describe_build(candidate: Candidate, precision: str | None) -> Build:
    """Returns the manifest's `Build` record for a candidate. Refuses a precision or GPU that is not here."""
    backend = candidate.backend
    if backend == "tensorrt":
        from tracklane.engines.backends.tensorrt import compiler as tensorrt  # noqa: PLC0415  (Optional.)

        library = tensorrt.library()
        precision = precision or tensorrt.DEFAULT_PRECISION
        # TensorRT-RTX builds without a GPU or PyCUDA, which only running takes.
        has_gpu = can_run_tensorrt() if library.is_rtx else bool(gpus.gpu_names())
        if has_gpu:
            gpu = gpus.gpu_name(candidate.gpu or 0)
        elif library.is_rtx:
            gpu = tensorrt.ANY_RTX_GPU
        else:
            raise UserError(
                f"{library.name} builds only on the kind of GPU that will run it, and there is none."
            )
        return Build(backend=backend, precision=precision, target=library.target(gpu), checked=has_gpu)
    if backend == "openvino" and precision == "fp16":
        from tracklane.engines.backends.openvino.runner import has_fp16  # noqa: PLC0415  (Heavy.)

        if not has_fp16():
            raise UserError(
                "This CPU cannot compute in fp16. Build with --precision fp32 or int8, or leave it out."
            )
    if backend == "torch" and (precision == "int8" or (precision == "fp16" and candidate.gpu is None)):
        raise UserError("The torch back end computes in fp32, and on a GPU in fp16. Try --backend openvino.")
    return Build(backend=backend, precision=precision)


def _build_engines(folder: Path, manifest: Manifest, plan: _Plan, pictures: Sequence[Pixels]) -> None:
    """Calibrates, compiles and checks the model in `folder`. `pictures` are RGB, of any sizes."""
    candidate, build = plan
    manifest = replace(manifest, build=build)
    spec = manifest.input
    bundle = seal(folder, manifest)
    if build.precision == "int8":
        batch = fit_batch(spec, pictures, spec.place(Size(*pictures[0].shape[:2])).size)
        ranges = calibration.calibrate(bundle, batch, signed=build.backend == "tensorrt")
        (folder / RANGES_FILE).write_bytes(msgspec.json.encode(ranges))
        bundle = seal(folder, manifest)
    _compile(bundle, build, candidate.gpu)
    bundle = seal(folder, manifest)
    if not bundle.has_graph:
        log.info("%s runs on torch as it is, so there is nothing to compile.", manifest.name)
    elif build.checked:
        as_built = list_candidates(bundle, candidate.backend, candidate.gpu)[0]
        stride = max(1, len(pictures) // _CHECKED_PICTURES)
        _check(bundle, as_built, pictures[1::stride][:_CHECKED_PICTURES])
    else:
        log.info("The engines cannot run here, so each will be checked when it is first loaded.")


def _copy_model(source: Bundle, folder: Path, manifest: Manifest) -> Bundle:
    """Copies a bundle into `folder` under a new manifest, without what an earlier build added."""
    names = (
        name for name in source.manifest.checksums if not name.startswith("engines/") and name != RANGES_FILE
    )
    copy_files(source, names, folder)
    return seal(folder, manifest)


def _compile(bundle: Bundle, build: Build, device: int | None) -> None:
    """Writes the back end's engines into the bundle's folder. The torch back end has none."""
    # Only the back end that is used gets imported: each is heavy, and may not be installed.
    if build.backend == "openvino":
        from tracklane.engines.backends.openvino import compiler as openvino  # noqa: PLC0415

        openvino.compile_engine(bundle, build.precision)
    elif build.backend == "tensorrt":
        from tracklane.engines.backends.cuda import open_gpu  # noqa: PLC0415
        from tracklane.engines.backends.tensorrt import compiler as tensorrt  # noqa: PLC0415

        gpu = open_gpu(device or 0) if build.checked else None
        name = gpu.name if gpu else tensorrt.ANY_RTX_GPU
        for size in progress(bundle.manifest.input.sizes, "Compiling"):
            with gpu.current() if gpu else contextlib.nullcontext():
                engine = tensorrt.compile_engine(bundle, size, str(build.precision), name)
            write_atomically(bundle.folder / tensorrt.engine_file(size), engine)
            log.info("%s: compiled by %s, %.0f MB.", size, build.target, len(engine) / 1e6)


def _check(bundle: Bundle, candidate: Candidate, pictures: Sequence[Pixels]) -> None:
    """Compares each size's engine with the reference, and records the pass so that loading need not check."""
    checker = Checker(bundle, pictures)
    for size in progress(bundle.manifest.input.sizes, "Checking"):
        # A runner for each size, so that the engines need not all fit into memory.
        with contextlib.closing(candidate.open(bundle)) as runner:
            measured = checker.check(runner, size)
            layers = ", ".join(
                f"{count} in {name}" for name, count in runner.layer_precisions(size).most_common()
            )
            log.info("%s: agreement %.3f with %s. Layers: %s.", size, measured, runner.description, layers)
        VerdictFile(bundle, candidate).record_pass(size)
