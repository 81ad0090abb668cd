import pytest


@pytest.fixture
def fake_gpu(monkeypatch, tmp_path, tiny_yolo, patch_model):
    """It has an empty cache, so the bundles are imported before it."""
    from tests.support.fake_gpu import fake_gpus

    with fake_gpus(monkeypatch, tmp_path / "cache") as fakes:
        yield fakes
