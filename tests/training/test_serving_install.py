"""The training commands where the heavy libraries are not installed."""

import subprocess
import sys

import pytest

HEAVY = ["matplotlib", "onnx", "pycocotools", "timm", "torch", "torchvision", "transformers"]
WITHOUT_THEM = f"""
import sys
sys.modules.update(dict.fromkeys({HEAVY}))  # Importing any of them then fails as if it were absent.
from tracklane.cli import main
main()
"""


def tracklane_without_them(command):
    arguments = [sys.executable, "-c", WITHOUT_THEM, *command.split()]
    return subprocess.run(arguments, capture_output=True, text=True, timeout=120)


def test_help_needs_none_of_them():
    """`train`, `build` and `specialise` share a module, so one of them speaks for all."""
    done = tracklane_without_them("train --help")
    assert done.returncode == 0 and "Train a detector" in done.stdout


@pytest.mark.parametrize(
    "command",
    ["train ssd --data . --out out", "specialise a.mp4 --out out", "eval a --data .", "build a --out out"],
)
def test_a_command_asks_for_the_full_install_in_one_line(command, tmp_path):
    done = tracklane_without_them(command)
    (message,) = done.stderr.splitlines()
    assert done.returncode == 1 and "full install" in message
    assert not (tmp_path / "out").exists()
