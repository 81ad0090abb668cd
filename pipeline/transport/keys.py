"""The one module that spells Redis keys. Keys that one command touches share a hash tag."""

from tracklane.engines.manifest import Size
from tracklane.pipeline.domain.stage_messages import RequestId

# Results: durable.

CAMERA_NAMES = "tracklane:cameras"
# Tagged with the public key's name, which puts them in its slot.
CAMERAS = "tracklane:{tracklane:cameras}:definitions"
CAMERAS_REVISION = "tracklane:{tracklane:cameras}:revision"
CAMERAS_EPOCH = "tracklane:{tracklane:cameras}:epoch"
RESTORED_EPOCHS = "tracklane:{tracklane:cameras}:restored"


def _of_camera(camera: str, part: str) -> str:
    return f"tracklane:{{{camera}}}:{part}"


def tracks(camera: str) -> str:
    return _of_camera(camera, "tracks")


def events(camera: str) -> str:
    return _of_camera(camera, "events")


def state(camera: str) -> str:
    return _of_camera(camera, "state")


def tracker_lease(camera: str) -> str:
    return _of_camera(camera, "tracker-lease")


# Queues: transient. `added` keeps a camera's entries apart from those of an earlier one of its name.


def inbox(camera: str, added: int) -> str:
    return _of_camera(camera, f"inbox:{added}")


def feed(camera: str, added: int) -> str:
    return _of_camera(camera, f"feed:{added}")


def answered(camera: str, added: int) -> str:
    return _of_camera(camera, f"answered:{added}")


def decoder_lease(camera: str, added: int) -> str:
    return _of_camera(camera, f"decoder-lease:{added}")


def watched(camera: str, added: int) -> str:
    return _of_camera(camera, f"watched:{added}")


def watched_closely(camera: str, added: int) -> str:
    return _of_camera(camera, f"watched-closely:{added}")


def previews(camera: str, added: int) -> str:
    return _of_camera(camera, f"previews:{added}")


def pictures(digest: str, size: Size, shard: int) -> str:
    """A shard's sizes share a tag, so that one blocking read covers them."""
    return f"tracklane:pictures:{{{digest}.{shard}}}:{size}"


def pixels(queue: str, request: RequestId, camera: str) -> str:
    kind = ".audit" if request.audit else ""
    return f"{queue}:{request.token}.{request.frame}{kind}:{camera}"


def model_request(run: str) -> str:
    return f"tracklane:runs:{{{run}}}:model-request"


def model_verdict(run: str, request: str) -> str:
    return f"tracklane:runs:{{{run}}}:model-verdict:{request}"


def workers(role: str) -> tuple[str, str]:
    """Their reports, and when each expires."""
    return f"tracklane:workers:{{{role}}}:reports", f"tracklane:workers:{{{role}}}:expiry"
