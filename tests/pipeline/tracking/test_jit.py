"""Where compiled kernels are cached, and that compiling them leaves Numba as the user had it."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import numba
import pytest

SOURCE = """
from tracklane.pipeline.tracking.jit import kernel

@kernel(float)
def double(number):
    return 2 * number
"""


@pytest.mark.parametrize(
    ("unwritable", "cached_in"),
    [([], ["__pycache__"]), (["__pycache__"], ["cache"]), (["__pycache__", "cache"], [])],
    ids=["writable", "read-only installation", "read-only cache too"],
)
def test_a_kernel_is_cached_wherever_it_can_be(unwritable, cached_in, tmp_path, monkeypatch):
    monkeypatch.setenv("TRACKLANE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", "")
    monkeypatch.syspath_prepend(tmp_path)
    for name in unwritable:
        Path(name).touch()  # A file in a folder's place stops even root from writing there.
    module = f"kernel_{len(unwritable)}"
    Path(f"{module}.py").write_text(SOURCE)
    environment = dict(os.environ)

    assert importlib.import_module(module).double(2.0) == 4.0
    assert [path.parts[0] for path in Path().rglob("*.nbi")] == cached_in
    assert (numba.config.CACHE_DIR, numba.config.CACHE_LOCATOR_CLASSES) == ("", "")
    assert dict(os.environ) == environment


def test_a_cached_kernel_is_loaded_without_the_compiler():
    Path("cached_kernel.py").write_text(SOURCE)
    script = (
        "import sys, cached_kernel; print(cached_kernel.double(2.0), 'numba.typed.dictimpl' in sys.modules)"
    )
    outputs = [subprocess.check_output([sys.executable, "-c", script], text=True).split() for _ in range(2)]
    assert outputs == [["4.0", "True"], ["4.0", "False"]]
