"""The fake TensorRT accepts only calls that the real ones do, so code that passes on it fits them."""

import enum
import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import fake_tensorrt

TOOLS = Path(__file__).parents[2] / ".tools"
# The bindings load beside any library that has these.
ENTRY_POINTS = """createInferBuilder_INTERNAL createInferRefitter_INTERNAL createInferRuntime_INTERNAL
    createNvOnnxParserRefitter_INTERNAL createNvOnnxParser_INTERNAL getBuilderPluginRegistry
    getNvOnnxParserVersion getPluginRegistry initLibNvInferPlugins"""
# Prints the docstring of each dotted name, or null. Without a GPU's libraries, nothing can be called.
DESCRIBE = """
import functools, importlib, json, sys
module = importlib.import_module(sys.argv[1])
def describe(name):
    try:
        return functools.reduce(getattr, name.split("."), module).__doc__ or ""
    except AttributeError:
        return None
print(json.dumps({name: describe(name) for name in sys.argv[2:]} | {"": module.__version__}))
"""


def surface(owner, prefix=""):
    """Yields the dotted name and the value of each public class, member and method of a module."""
    for name, member in (owner.__members__ if isinstance(owner, enum.EnumType) else vars(owner)).items():
        is_ours = not inspect.ismodule(owner) or getattr(member, "__module__", None) == owner.__name__
        if is_ours and (name == "__init__" or not name.startswith("_")):
            yield prefix + name, member
            if inspect.isclass(member):
                yield from surface(member, f"{prefix}{name}.")


def overloads(docstring):
    """For each of a pybind11 function's signatures, its parameters' names and how many have no default."""
    for text in re.findall(r"^(?:\d+\. )?\w+\((self: .*)\) ->", docstring, re.MULTILINE):
        parameters = re.split(r", (?=\w+: )", text)
        yield [each.partition(":")[0] for each in parameters], sum(" = " not in each for each in parameters)


@pytest.mark.parametrize("major", ["10", "11"])
def test_every_call_is_in_the_real_bindings(major, tmp_path):
    Path("stub.c").write_text("".join(f"int {name}() {{ return 0; }}\n" for name in ENTRY_POINTS.split()))
    for name in ("nvinfer", "nvinfer_plugin", "nvonnxparser"):
        subprocess.run(["cc", "-shared", "-fPIC", "stub.c", "-o", f"lib{name}.so.{major}"], check=True)
    ours = dict(surface(fake_tensorrt))
    environment = {**os.environ, "PYTHONPATH": TOOLS / f"tensorrt-{major}", "LD_LIBRARY_PATH": tmp_path}
    command = [sys.executable, "-c", DESCRIBE, "tensorrt_bindings", *ours]
    theirs = json.loads(subprocess.check_output(command, env=environment))

    assert theirs[""].startswith(f"{major}.") and "IExecutionContext.execute_async_v3" in ours
    assert [name for name in ours if theirs[name] is None] == []
    for name, member in ours.items():
        if inspect.isfunction(member):
            given = list(inspect.signature(member).parameters)
            accepted = list(overloads(theirs[name]))
            assert any(names[: len(given)] == given and needed <= len(given) for names, needed in accepted), (
                name
            )
