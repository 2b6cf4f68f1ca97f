"""Runs a program for which opening a file takes as long as on a network file system."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

# `slow_down(folder)` makes each later open() or stat() below that folder take 3 ms.
_PRELUDE = """
import ctypes, os

def slow_down(folder):
    ctypes.CDLL(None).delay_files_below(os.fsencode(folder), 3000)
"""


def run_with_slow_files(scratch, program, *arguments):
    if sys.platform != "linux":
        pytest.skip("it needs LD_PRELOAD")
    tests, library = Path(__file__).parent, scratch / "slow.so"
    source = tests.parent / "benchmarks/slow_open.c"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library, "-ldl"], check=True)
    done = subprocess.run(
        [sys.executable, "-c", _PRELUDE + program, *arguments],
        env=os.environ | {"LD_PRELOAD": str(library), "PYTHONPATH": str(tests)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
