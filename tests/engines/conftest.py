"""Fixtures for the tests of the engines."""

import pytest


@pytest.fixture
def fake_gpu(monkeypatch, tmp_path, tiny_yolo, patch_model):
    """Two fake GPUs with an empty cache. The bundles that tests use are imported before it is emptied."""
    from tests.support.fake_gpu import fake_gpus

    with fake_gpus(monkeypatch, tmp_path / "cache") as fakes:
        yield fakes
