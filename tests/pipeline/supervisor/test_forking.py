"""A forked worker behaves as a started program does. Each test forks in a process without threads."""

import subprocess
import sys

import pytest

PRELUDE = """
import os, signal, subprocess, sys, threading, time
from tracklane.pipeline.supervisor.forking import ForkedProcess, can_fork
"""


def output_of(script):
    return subprocess.check_output([sys.executable, "-c", PRELUDE + script], text=True, timeout=60).split()


@pytest.mark.parametrize(
    ("body", "status"), [("None", 0), ("sys.exit(1)", 1), ("1 / 0", 70), ("signal.raise_signal(9)", -9)]
)
def test_a_copy_ends_with_its_function_and_never_runs_its_parents_code(body, status):
    script = f"""
try:
    copy = ForkedProcess(lambda: {body})
finally:
    print("parent")
copy.wait(30)
print(copy.returncode, "parent" in copy.stdout.read())
"""
    assert output_of(script) == ["parent", str(status), "False"]


def test_a_later_copy_does_not_hold_an_earlier_ones_input_open():
    script = """
first = ForkedProcess(lambda: print(sys.stdin.read().upper(), os.getsid(0) == os.getpid(), file=sys.stderr))
second = ForkedProcess(lambda: time.sleep(50))
with first.stdin:
    first.stdin.write("assignment")
print(first.stdout.read(), second.poll())
second.send_signal(signal.SIGKILL)
second.wait()
"""
    assert output_of(script) == ["ASSIGNMENT", "True", "None"]


def test_a_run_can_fork_once_it_has_loaded_its_libraries_but_not_beside_a_thread(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    script = """
import tracklane.cli.display, tracklane.pipeline.supervisor.launch
print(can_fork())
threading.Thread(target=time.sleep, args=[50], daemon=True).start()
print(can_fork())
"""
    assert output_of(script) == ["True", "False"]
