"""The list of commands, and what the command line imports before it does any work."""

import subprocess
import sys

import click
import pytest

from tests.support.commands import tracklane
from tracklane.cli import COMMANDS, main

VIDEO_AND_MODEL_LIBRARIES = {"av", "cv2", "flask", "numba", "onnx", "openvino", "torch"}
HEAVY_LIBRARIES = VIDEO_AND_MODEL_LIBRARIES | {"numpy", "redis", "rich"}


def modules_loaded_by(*arguments):
    script = "import sys, tracklane.cli; tracklane.cli.main(sys.argv[1:]); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-P", "-c", script, *arguments], text=True)
    assert "Usage:" in output
    return set(output.splitlines()[-1].split())


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_resolves_and_its_summary_agrees_with_its_help(name):
    _, summary = COMMANDS[name]
    command = main.get_command(click.Context(main), name)
    assert command.name == name
    assert " ".join(command.help.split()).startswith(summary.removesuffix("."))


def test_help_lists_every_command_and_loads_nothing_heavy():
    assert set(COMMANDS) <= set(tracklane("--help").stdout.split())
    assert not modules_loaded_by("--help") & HEAVY_LIBRARIES


def test_the_help_of_run_loads_nothing_heavy():
    assert not modules_loaded_by("run", "--help") & HEAVY_LIBRARIES


@pytest.mark.parametrize("name", ["status", "camera", "config", "model", "stage"])
def test_a_command_that_may_handle_no_video_does_not_load_its_libraries(name):
    assert not modules_loaded_by(name, "--help") & VIDEO_AND_MODEL_LIBRARIES
