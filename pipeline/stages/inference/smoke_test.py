"""What a model must pass before a running pipeline takes it."""

from collections.abc import Iterable

import numpy as np

from tracklane.engines.bundle import Bundle
from tracklane.engines.detector import Detector, fit_batch
from tracklane.engines.errors import UserError, cause_of
from tracklane.engines.manifest import Size
from tracklane.engines.samples import sample_pictures
from tracklane.pipeline.cluster.ownership import Scope
from tracklane.pipeline.transport import heartbeats
from tracklane.pipeline.transport.connection import Servers


def replaces_another(servers: Servers, scope: Scope, bundle: Bundle) -> bool:
    peers = (each for each in heartbeats.working(servers.queues, "inference") if each.owner == scope.owner)
    return any(peer.model and peer.model.digest != bundle.digest for peer in peers)


def try_out(detector: Detector, sizes: Iterable[Size]) -> None:
    """It also compiles these sizes, so that no camera waits for that afterwards."""
    manifest, picture = detector.manifest, sample_pictures()[0]
    try:
        for size in sizes:
            batch = fit_batch(manifest.input, [picture], size)
            candidates = detector.runner.run(batch)
            if candidates.size and not np.isfinite(candidates).all(axis=-1).any():
                raise ValueError("its output is not numbers")
            detector.detect(list(batch), size)
    except UserError:
        raise
    except Exception as error:  # Each back end has errors of its own.
        raise UserError(f"The model {manifest.name} failed on a sample picture: {cause_of(error)}") from None
