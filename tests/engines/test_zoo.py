"""Models by name: resolving them, and downloading them from a server on loopback."""

import dataclasses
import hashlib
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import onnx
import pytest

from tracklane.engines import zoo
from tracklane.engines.detector import fit_batch
from tracklane.engines.errors import UserError
from tracklane.engines.importers.hints import Hints
from tracklane.engines.manifest import Size
from tracklane.engines.reference import Reference
from tracklane.engines.samples import sample_pictures
from tracklane.engines.store import get_bundle, is_cached, locate_model


class ReleaseHandler(BaseHTTPRequestHandler):
    """Announces the server's `content`, and sends its `body`."""

    def do_GET(self):
        self.server.requests += 1
        self.send_response(self.server.status)
        self.send_header("Content-Length", str(len(self.server.content)))
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def release_file(shared_data):
    """YOLOX-Nano as exporters of its age wrote graphs: operator set 11, with the weights among the inputs."""
    model = onnx.load(shared_data / "models/yolox_nano.onnx")
    assert model.opset_import[0].version == 11
    model.ir_version = 6
    del model.graph.value_info[:]
    for weights in model.graph.initializer:
        model.graph.input.append(
            onnx.helper.make_tensor_value_info(weights.name, weights.data_type, weights.dims)
        )
    return model.SerializeToString()


@pytest.fixture
def server(monkeypatch, tmp_path, release_file, yolox):
    """The server that `yolox-nano` comes from. The cache is empty, so other bundles are imported before."""
    monkeypatch.setenv("TRACKLANE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), ReleaseHandler) as server:
        server.content = server.body = release_file
        server.status, server.requests = 200, 0
        server.source = zoo.OnnxDownload(
            f"http://127.0.0.1:{server.server_port}/yolox_nano.onnx", hashlib.sha256(release_file).hexdigest()
        )
        model = dataclasses.replace(zoo.find_published("yolox-nano"), source=server.source)
        monkeypatch.setattr(zoo, "PUBLISHED_MODELS", (model,))
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        yield server
        server.shutdown()


def cached_files():
    return [path for path in Path("cache").rglob("*") if path.is_file() and path.suffix != ".lock"]


def test_a_named_model_is_downloaded_once_and_gives_the_results_of_its_file(server, yolox):
    model = zoo.find_published("yolox-nano")
    assert not is_cached(model)
    bundle = get_bundle("YOLOX-Nano", Hints(size=Size(320, 320)))
    assert is_cached(model)
    assert (bundle.manifest.name, bundle.manifest.labels) == ("yolox-nano", yolox.manifest.labels)
    assert bundle.manifest.input == yolox.manifest.input
    bundle.verify()
    pictures = fit_batch(bundle.manifest.input, sample_pictures()[:2], Size(256, 416))
    (found,) = Reference(bundle.graph).outputs(pictures)
    np.testing.assert_allclose(found, Reference(yolox.graph).run(pictures), atol=1e-3)

    assert get_bundle("yolox-nano") == bundle == get_bundle("yolox-nano", Hints(size=Size(64, 64)))
    assert server.source.fetch(Path("cache/downloads")).read_bytes() == server.content
    assert server.requests == 1


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("altered", "wrong checksum"),
        ("cut short", "Cannot download"),
        ("gone", "Cannot download .*404"),
        ("unreachable", "Cannot download .*refused"),
    ],
)
def test_a_failed_download_is_explained_and_leaves_nothing(server, fault, cause):
    if fault == "altered":
        server.body = server.content[::-1]
    elif fault == "cut short":
        server.body = server.content[:100_000]
    elif fault == "gone":
        server.status, server.content, server.body = 404, b"", b""
    else:
        server.shutdown()
        server.server_close()
    with pytest.raises(UserError, match=cause):
        get_bundle("yolox-nano")
    assert cached_files() == [] and not is_cached(zoo.find_published("yolox-nano"))


def test_a_damaged_download_in_the_cache_is_fetched_again(server):
    server.source.fetch(Path("downloads")).write_bytes(b"damaged")
    assert server.source.fetch(Path("downloads")).read_bytes() == server.content


def test_processes_that_start_together_download_once(server):
    program = f"""
import dataclasses
from tracklane.engines import zoo
from tracklane.engines.store import get_bundle
zoo.PUBLISHED_MODELS = (dataclasses.replace(zoo.find_published("yolox-nano"), source=zoo.{server.source!r}),)
print(get_bundle("yolox-nano").digest)
"""
    command = [sys.executable, "-c", program]
    children = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    digests = [child.communicate()[0].strip() for child in children]
    assert digests == [get_bundle("yolox-nano").digest] * 2 and server.requests == 1


def test_only_a_model_of_the_users_own_hides_a_published_name(server, patch_model):
    Path("site/yolox-nano").mkdir(parents=True)
    assert locate_model("yolox-nano", Path("site")) == locate_model("Yolox-NANO") == "yolox-nano"
    shutil.copytree(patch_model.folder, "yolox-nano")
    assert locate_model("yolox-nano") == str(Path("yolox-nano").absolute())
    assert get_bundle("yolox-nano").digest == patch_model.digest and server.requests == 0


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("yolox-nan", "Did you mean 'yolox-nano'"),
        ("DFINE_SMALL", "Did you mean 'dfine-small'"),
        ("yolov8n", "yolox-nano, yolox-tiny, yolox-s, dfine-nano, dfine-small, rtdetr-v2"),
    ],
)
def test_a_mistyped_name_brings_the_known_ones(name, advice):
    with pytest.raises(UserError, match=f"Unknown model '{name}'.*{advice}"):
        get_bundle(name)
