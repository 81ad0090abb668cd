import functools
import os
import time
from pathlib import Path

import pytest
from hypothesis import settings

from tracklane.engines import DEFAULT_MODEL
from tracklane.engines.store import get_bundle

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

SHARED_DATA = Path(os.environ.get("TRACKLANE_TEST_DATA", Path(__file__).parents[2] / "shared/data"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(autouse=True)
def _own_folders(tmp_path, monkeypatch):
    """No test finds the user's running pipeline, or leaves anything in the checkout."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRACKLANE_STATE_DIR", str(tmp_path / "state"))


@pytest.fixture(scope="session", autouse=True)
def _none_of_the_users_settings():
    for name in ("REDIS", "QUEUE_REDIS", "TOKEN", "VIEW_TOKEN", "HISTORY"):
        os.environ.pop(f"TRACKLANE_{name}", None)


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Bundles are built by the code under test, not found from an earlier version of it."""
    os.environ["TRACKLANE_CACHE"] = os.environ.get("TRACKLANE_TEST_CACHE") or str(
        tmp_path_factory.mktemp("cache")
    )


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip(f"needs the labelled videos and test models in {SHARED_DATA}")
    return SHARED_DATA


@pytest.fixture(scope="session")
def yolox(shared_data):
    return get_bundle(str(shared_data / "models/yolox_nano.onnx"))


@pytest.fixture(scope="session")
def detr():
    return get_bundle(DEFAULT_MODEL)


@pytest.fixture(scope="session")
def patch_model(tmp_path_factory):
    from tests.support.patches import write_patch_model

    return write_patch_model(tmp_path_factory.mktemp("patch-model"))


@pytest.fixture
def in_paris(monkeypatch):
    monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


@pytest.fixture
def variant(patch_model):
    from tests.support.variants import write_variant

    return functools.partial(write_variant, patch_model)


@pytest.fixture(scope="session")
def tiny_yolo_file(tmp_path_factory):
    """Its path, and the network that it holds."""
    from tests.support.tiny_yolo import write_tiny_yolo

    path = tmp_path_factory.mktemp("tiny-yolo") / "tiny.onnx"
    return path, write_tiny_yolo(path, "yolov8")


@pytest.fixture(scope="session")
def tiny_yolo(tiny_yolo_file):
    return get_bundle(str(tiny_yolo_file[0]))


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    from tests.support.patches import write_clip

    return write_clip(tmp_path_factory.mktemp("video") / "clip.mp4")


@pytest.fixture
def redis_url(tmp_path):
    from tests.support.servers import redis_server

    with redis_server(tmp_path) as url:
        yield url


@pytest.fixture
def cluster_url(tmp_path):
    from tests.support.servers import redis_cluster

    with redis_cluster(tmp_path) as url:
        yield url


@pytest.fixture(scope="session")
def postgresql():
    from tests.support.postgresql import PostgreSQL

    with PostgreSQL() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def history_location(request, tmp_path):
    """Where an empty history can be made, once for each kind of database."""
    if request.param == "sqlite":
        return str(tmp_path / "history.sqlite")
    return request.getfixturevalue("postgresql").new_database()


@pytest.fixture
def history(history_location):
    from tracklane.pipeline.outputs.history.database import History

    with History(history_location) as opened:
        yield opened


@pytest.fixture
def client(redis_url):
    from tracklane.pipeline.transport.connection import connect

    with connect(redis_url) as connection:
        yield connection
