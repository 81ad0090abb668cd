"""What a model must pass before it may replace one that is running."""

from collections.abc import Iterable

import numpy as np

from engines.bundle import Bundle
from engines.detector import Detector, fit_batch
from engines.errors import UserError
from engines.samples import sample_pictures
from pipeline.cameras import CameraOptions
from pipeline.ownership import Scope
from pipeline.transport import workers
from pipeline.transport.connection import Servers
from pipeline.transport.registry import Registry


def replaces_another(servers: Servers, scope: Scope, bundle: Bundle) -> bool:
    peers = (each for each in workers.working(servers.queues, "inference") if each.owner == scope.owner)
    return any(peer.model and peer.model.digest != bundle.digest for peer in peers)


def classes_in_use(servers: Servers, scope: Scope) -> set[str]:
    runs = {run.id: run.defaults for run in workers.working(servers.queues, "run")}
    defaults = runs.get(scope.owner or "", CameraOptions())
    cameras = (each for each in Registry(servers.results).cameras().values() if not each.ended)
    return {
        name
        for camera in filter(scope.includes, cameras)
        for name in camera.options.over(defaults).classes or ()
    }


def try_out(detector: Detector, classes: Iterable[str]) -> None:
    """It also compiles every size, so that no camera waits for that afterwards."""
    manifest, picture = detector.manifest, sample_pictures()[0]
    manifest.resolve_classes(classes)
    try:
        for size in manifest.input.sizes:
            batch = fit_batch(manifest.input, [picture], size)
            candidates = detector.runner.run(batch)
            if candidates.size and not np.isfinite(candidates).all(axis=-1).any():
                raise ValueError("its output is not numbers")
            detector.detect(list(batch), size)
    except UserError:
        raise
    except Exception as error:  # Each back end has errors of its own.
        cause = " ".join(str(error).split())[-300:]
        raise UserError(f"The model {manifest.name} failed on a sample picture: {cause}") from None
