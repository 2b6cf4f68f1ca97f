"""A training script imports only what its first batch needs."""

import subprocess
import sys

from pictures import jpegs
from record_files import write

import feedline as fl

SLOW_TO_IMPORT = ["asyncio", "msgspec", "multiprocessing", "numpy.random", "psutil", "ssl"]
NOT_NEEDED = [
    "cli",
    "converters",
    "executors.processes",
    "formats.columnar",
    "formats.records",
    "recipes.detection",
    "steps.policies",
    "store.prepare",
    "tools",
]


def printed(script, *arguments):
    command = [sys.executable, "-c", script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert not done.stderr
    return set(done.stdout.split())


def test_the_import_itself_loads_only_the_core():
    modules = printed("import sys, feedline; print(*sys.modules)")
    own = {name.split(".")[1] for name in modules if name.startswith("feedline.")}
    assert own == {"_native", "errors"}


def test_the_first_batch_from_a_folder_loads_only_what_it_needs(tmp_path):
    for n, file in enumerate(jpegs(4)):
        write(tmp_path / f"class{n % 2}" / f"{n}.jpg", file)
    # Some versions of NumPy import a few of these themselves.
    script = """
import sys, numpy
before = set(sys.modules)
import feedline as fl
next(iter(fl.Loader(fl.open(sys.argv[1]), fl.recipes.imagenet(), batch_size=2, shuffle=True)))
print(*set(sys.modules) - before)"""
    modules = printed(script, tmp_path)
    assert "feedline.loader" in modules
    assert modules & {*SLOW_TO_IMPORT, *(f"feedline.{name}" for name in NOT_NEEDED)} == set()


def test_threads_may_be_the_first_to_use_every_name_even_after_the_main_thread_has_ended():
    script = """
import sys, threading
import feedline as fl

def use(names):
    threading.main_thread().join()
    sys.stdout.write("".join(f"{name} " for name in names if getattr(fl, name)))

for names in fl.__all__, fl.__all__[::-1], fl.__all__[40:]:
    threading.Thread(target=use, args=[names]).start()"""
    assert printed(script) == set(fl.__all__)


def test_dir_lists_the_public_names():
    assert {"Loader", "open", "prepare", "recipes"} <= set(fl.__all__) <= set(dir(fl))
    assert "deit" in dir(fl.recipes) and not hasattr(fl, "Loder")
