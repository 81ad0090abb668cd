"""Builds the name of every Redis key. Keys that one command touches share a Redis Cluster hash tag."""

from typing import TYPE_CHECKING

from tracklane.engines.manifest import Size

if TYPE_CHECKING:  # It would load NumPy into every consumer.
    from tracklane.pipeline.domain.stage_messages import InferenceRequest

# On the server for results.

CAMERA_NAMES = "tracklane:cameras"
"""The public set of camera names."""
# The registry's own keys have that key's name as their hash tag, which puts them in its cluster slot.
CAMERAS = "tracklane:{tracklane:cameras}:definitions"
CAMERAS_REVISION = "tracklane:{tracklane:cameras}:revision"
CAMERAS_EPOCH = "tracklane:{tracklane:cameras}:epoch"
RESTORED_EPOCHS = "tracklane:{tracklane:cameras}:restored"
ALERT_RULES = "tracklane:alerts:rules"
"""A digest of a fleet's alert rules, and the time at which it took them up."""
SAVED_ALERTS = "tracklane:alerts:saved"
"""A hash of the alert rules that were made through the HTTP API, by name."""


def _of_camera(camera: str, part: str) -> str:
    return f"tracklane:{{{camera}}}:{part}"


def tracks(camera: str) -> str:
    """The public stream with a message for each frame."""
    return _of_camera(camera, "tracks")


def events(camera: str) -> str:
    """The public stream with a message for each event."""
    return _of_camera(camera, "events")


def journal(camera: str) -> str:
    """The stream of `JournalEntry`s that the history has yet to store."""
    return _of_camera(camera, "journal")


def camera_of_results(key: str) -> str:
    """The camera's name in a key from `tracks`, `events` or `journal`. A name may itself hold braces."""
    return key[key.index("{") + 1 : key.rindex("}")]


def state(camera: str) -> str:
    """A hash with the camera's status and its tracker's checkpoint."""
    return _of_camera(camera, "state")


def tracks_beside(state_key: bytes) -> bytes:
    """The `tracks` key of the camera that has this `state` key."""
    return state_key.removesuffix(b"state") + b"tracks"


def cooldown(camera: str, kind: str) -> str:
    """A sorted set of the latest alerts of one kind, by their times. `kind` is a digest."""
    return _of_camera(camera, f"cooldown:{kind}")


def mqtt_topics(broker: str) -> str:
    """A hash of the retained topics on a broker, each with its camera. `broker` is a digest."""
    return f"tracklane:mqtt:{broker}:topics"


def tracker_lease(camera: str) -> str:
    """Names the tracker worker that may publish the camera's results."""
    return _of_camera(camera, "tracker-lease")


def evidence_lease(camera: str) -> str:
    """Names the outputs worker that makes the camera's evidence."""
    return _of_camera(camera, "evidence-lease")


def evidence_position(camera: str) -> str:
    """Holds the ID in `events` up to which the camera's evidence has been made."""
    return _of_camera(camera, "evidence")


# On the server for queues. `added` is `Camera.added`, which tells apart cameras that had one name in turn.


def inbox(camera: str, added: int) -> str:
    """The stream of frame metadata and inference results that the camera's tracker reads."""
    return _of_camera(camera, f"inbox:{added}")


def decoder_position(camera: str, added: int) -> str:
    """The position of the newest frame that the decoder has put in the inbox."""
    return _of_camera(camera, f"feed:{added}")


def answered(camera: str, added: int) -> str:
    """A list of the frames whose inference results have arrived since the decoder last looked."""
    return _of_camera(camera, f"answered:{added}")


def crop_orders(camera: str, added: int) -> str:
    """A list of the crops that the camera's tracker has ordered since the decoder last looked."""
    return _of_camera(camera, f"crop-orders:{added}")


def newest_result(camera: str, added: int) -> str:
    """A copy of the newest inference result, from which the web view shows what was rejected."""
    return _of_camera(camera, f"newest-result:{added}")


def decoder_lease(camera: str, added: int) -> str:
    """Names the decoder worker that may send the camera's frames."""
    return _of_camera(camera, f"decoder-lease:{added}")


def files_lease(camera: str) -> str:
    """Names the outputs worker of a fleet that may write the camera's files."""
    return _of_camera(camera, "files-lease")


def watched(camera: str, added: int) -> str:
    """Exists while someone wants small previews."""
    return _of_camera(camera, f"watched:{added}")


def watched_closely(camera: str, added: int) -> str:
    """Exists while someone wants large previews."""
    return _of_camera(camera, f"watched-closely:{added}")


def previews(camera: str, added: int) -> str:
    """A sorted set of the newest previews, by frame number."""
    return _of_camera(camera, f"previews:{added}")


def sharp_previews(camera: str, added: int) -> str:
    """Takes the place of `previews` for a camera with `blur`. They are blurred as they are served."""
    return _of_camera(camera, f"sharp-previews:{added}")


def video_buffer(camera: str, added: int, source: str) -> tuple[str, str]:
    """The streams with the index and the packets of the last minute of a live camera's `source`."""
    return _of_camera(camera, f"{source}-index:{added}"), _of_camera(camera, f"{source}-packets:{added}")


def blur_regions(camera: str, added: int) -> str:
    """A sorted set of the `BlurSpan`s of a camera, by their ends."""
    return _of_camera(camera, f"blur:{added}")


def request_queue(digest: str, size: Size, shard: int) -> str:
    """The queue of inference requests for one model, input size and shard.

    A shard's queues share a hash tag, so that one blocking read covers all input sizes.
    """
    return f"tracklane:pictures:{{{digest}.{shard}}}:{size}"


def pixels(queue: str, request: "InferenceRequest") -> str:
    """Holds the image of one inference request. It shares its queue's hash tag."""
    suffix = ".audit" if request.audit else ""
    if crop := request.object_crop:
        suffix = f".{crop.id.track}.{crop.id.purpose.encode().hex()}"
    token, frame = request.request_id
    return f"{queue}:{token}.{frame}{suffix}:{request.camera}"


def mqtt_lease(broker: str, owner: str | None) -> str:
    """Names the outputs worker of a run, or of the fleet, that publishes camera states on a broker."""
    return f"tracklane:mqtt:{broker}:lease:{owner or ''}"


def heartbeats(role: str) -> tuple[str, str]:
    """The keys of one stage's heartbeats, and of the times when they expire."""
    return f"tracklane:workers:{{{role}}}:reports", f"tracklane:workers:{{{role}}}:expiry"
