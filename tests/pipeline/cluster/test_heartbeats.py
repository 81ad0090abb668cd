"""Heartbeats are read across releases, as happens during a rolling upgrade."""

import msgspec

from tracklane.pipeline.domain.heartbeats import HeldCamera
from tracklane.pipeline.transport import heartbeats, keys
from tracklane.pipeline.transport.request_queues import ServedModel


def test_an_earlier_releases_heartbeats_are_read_and_unreadable_ones_are_skipped(client, patch_model):
    model = ServedModel(patch_model.digest, patch_model.manifest)
    # Earlier releases had one struct for all roles, so each heartbeat has every role's fields.
    shared = {"id": "old", "owner": None, "live": {}, "defaults": {}, "given_model": None, "model": None}
    shared |= {"further": {}, "unusable": {}, "batches": 0, "pictures": 0, "cameras": 0}
    stored = {
        "decoder": {"live": {"door": [2.5, 7]}},
        "tracker": {},
        "inference": {"model": model, "further": {"own": model}, "unusable": {"bad": "damaged"}},
        "run": {"defaults": {"max_fps": 5}, "given_model": "patches"},
    }
    for role, fields in stored.items():
        hash_key, _ = keys.heartbeats(role)
        client.hset(hash_key, "old", msgspec.json.encode(shared | fields | {"role": role}))
        client.hset(hash_key, "later", msgspec.json.encode({"role": role, "started": "yesterday"}))

    decoder, inference, tracker = heartbeats.all_workers(client)
    assert decoder.live == {"door": HeldCamera(load=2.5, token=7)} and tracker.role == "tracker"
    assert inference.models == [inference.named_models["own"]] == [model]
    assert inference.refusals == {"bad": "damaged"}
    assert heartbeats.find_run(client, "old").defaults.max_fps == 5
