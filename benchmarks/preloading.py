"""Starts a benchmark again with a small C library loaded. It needs Linux and a C compiler."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

_LIBRARY = "FEEDLINE_BENCHMARK_LIBRARY"


def preloaded(source_name: str) -> str:
    """The library's path, in a scratch folder. Only the process that has it loaded returns."""
    if _LIBRARY in os.environ:
        return os.environ[_LIBRARY]
    with tempfile.TemporaryDirectory() as scratch:
        library, source = f"{scratch}/preloaded.so", Path(__file__).with_name(source_name)
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
        settings = {"LD_PRELOAD": library, _LIBRARY: library, "FEEDLINE_CACHE_DIR": f"{scratch}/c"}
        sys.exit(subprocess.run([sys.executable, *sys.argv], env=os.environ | settings).returncode)
