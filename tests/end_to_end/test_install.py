"""Installs the project into an environment of its own. Only its dependencies are borrowed from this one."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support.commands import read_lines
from tests.support.patches import FRAMES

ROOT = Path(__file__).parents[2]


def call(*command, **options):
    subprocess.run(list(map(str, command)), check=True, **options)


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_it_runs_installed_beside_the_users_own_modules(origin, tmp_path, patch_model, clip):
    source, environment, home = tmp_path / "source", tmp_path / "environment", tmp_path / "home"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "__pycache__", "runs"))
    if origin == "wheel":
        call(sys.executable, "-m", "build", "--wheel", "--no-isolation", source)
        (requirement,) = (source / "dist").iterdir()
    else:
        git = "git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"
        for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "test"]):
            call(*git, *step)
        requirement = f"git+file://{source}"
    venv.create(environment, symlinks=True)
    (packages,) = environment.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    pip = environment / "bin/python", "-m", "pip", "install", "-q"
    call(*pip, "--no-deps", "--no-build-isolation", "--ignore-installed", requirement)
    shutil.rmtree(source)
    assert (packages / "pipeline/cli/run.py").exists() and (packages / "training").is_dir()

    (home / "training").mkdir(parents=True)
    for name in ("pipeline.py", "engines.py", "training/__init__.py"):
        (home / name).write_text("raise SystemExit('shadowed')")
    arguments = "run", clip, "--model", patch_model.folder, "--out"
    call(environment / "bin/tracklane", *arguments, "script", cwd=home)
    call(
        environment / "bin/python",
        "-m",
        "tracklane",
        *arguments,
        "module",
        cwd=home,
        env={**os.environ, "PYTHONPATH": "."},
    )
    assert (
        len(read_lines(home / "script/clip.jsonl")) == len(read_lines(home / "module/clip.jsonl")) == FRAMES
    )
