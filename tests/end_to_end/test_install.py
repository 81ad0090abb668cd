"""The serving install, made for real in an empty environment. scripts/test-newest makes the full one."""

import os
import shutil
import subprocess
import tomllib
import urllib.request
import venv
from pathlib import Path

import pytest

from tests.support.commands import read_lines
from tests.support.patches import FRAMES
from tests.support.servers import free_port, listening, running, wait_for

ROOT = Path(__file__).parents[2]


def output_of(*command):
    """Runs a command with the current folder on Python's path, as some users have it."""
    environment = os.environ | {"PYTHONPATH": "."}
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment's folder. The source that it was installed from is gone."""
    source, environment = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("environment")
    listed = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in filter(None, subprocess.check_output(listed, cwd=ROOT, text=True).split("\0")):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, source / name)
    venv.create(environment, symlinks=True, with_pip=True)
    done = output_of(environment / "bin/pip", "install", "--quiet", source / "deploy/serving")
    assert done.returncode == 0, done.stderr
    shutil.rmtree(source)
    yield environment
    shutil.rmtree(environment)


def test_both_installs_describe_one_product():
    full, serving = (
        tomllib.loads((folder / "pyproject.toml").read_text()) for folder in (ROOT, ROOT / "deploy/serving")
    )
    assert set(serving["project"].pop("dependencies")) < set(full["project"]["dependencies"])
    assert serving["project"].items() <= full["project"].items()
    assert serving["tool"]["setuptools"]["package-data"] == full["tool"]["setuptools"]["package-data"]


@pytest.mark.timeout(900)
def test_it_is_small_and_claims_one_name(installed):
    assert sum(file.lstat().st_size for file in installed.rglob("*")) < 10**9
    (packages,) = installed.glob("lib/*/site-packages")
    assert (packages / "tracklane/py.typed").exists()
    assert not {"torch", "engines", "pipeline", "training"} & {each.name for each in packages.iterdir()}


def test_it_serves_a_bundle_beside_the_users_own_modules(installed, patch_model, clip, monkeypatch, tmp_path):
    monkeypatch.setenv("TRACKLANE_CACHE", str(tmp_path / "cache"))
    Path("training").mkdir()
    for name in ("pipeline.py", "engines.py", "training/__init__.py"):
        Path(name).write_text("raise SystemExit('shadowed')")
    done = output_of(installed / "bin/tracklane", "run", clip, "--model", patch_model.folder, "--out", "out")
    assert done.returncode == 0 and len(read_lines(Path("out/clip.jsonl"))) == FRAMES, done.stderr
    done = output_of(installed / "bin/python", ROOT / "examples/count_crossings.py", clip, patch_model.folder)
    assert done.stdout.endswith("red in: 1\nred out: 1\n"), done.stderr
    assert "not installed" in output_of(installed / "bin/python", "-m", "tracklane", "doctor").stdout

    port = free_port()
    with running(installed / "bin/tracklane", "run", "--model", patch_model.folder, "--port", port):
        wait_for(lambda: listening(port))
        assert urllib.request.urlopen(f"http://127.0.0.1:{port}/static/main.js").read()


@pytest.mark.parametrize("command", [("demo",), ("train", "ssd", "--data", ".", "--out", "model")])
def test_what_needs_torch_says_so(installed, command, monkeypatch, tmp_path):
    monkeypatch.setenv("TRACKLANE_CACHE", str(tmp_path / "cache"))
    done = output_of(installed / "bin/tracklane", *command)
    assert done.returncode == 1 and "full install" in done.stderr and "Traceback" not in done.stderr
