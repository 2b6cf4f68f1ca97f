"""Reading ahead takes a bounded amount of memory and of file handles."""

import numpy as np
import pytest
from pictures import jpegs
from slow_files import run_with_slow_files

import feedline as fl
from feedline.io.arena import Arena, ArenaPool

SMALL, LARGE = Arena.budget, 8 * Arena.budget
FEW_HANDLES = """
import os, resource, sys
import feedline as fl

data = fl.open(sys.argv[1])
pipeline = fl.Pipeline(fl.Decode(), fl.Resize((8, 8)))
loader = fl.Loader(data, pipeline, batch_size=200, threads=int(sys.argv[2]))
expected = [batch["image"].tobytes() for batch in loader]
resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
taken = [os.dup(0) for _ in range(128 - 2 - loader.threads - len(os.listdir("/proc/self/fd")))]
slow_down(sys.argv[1])
assert [batch["image"].tobytes() for batch in loader] == expected
"""


def folder_of(path, count):
    (path / "a").mkdir(parents=True)
    for number, content in enumerate(jpegs(8) * (count // 8)):
        (path / "a" / f"{number}.jpg").write_bytes(content)
    return path


def held_bytes(arena):
    return arena._memory.nbytes + sum(map(held_bytes, arena._parts))


def test_joined_datasets_keep_memory_only_for_the_parts_of_the_last_read(tmp_path):
    one = fl.open(folder_of(tmp_path, 8))
    joined, arena = sum([one] * 39, one), Arena()
    expected = one.fetch(np.arange(8), Arena()).copied_images()
    for start in range(0, len(joined), 16):
        images = joined.fetch(np.arange(start, start + 16), arena).copied_images()
        assert images == {row: expected[row % 8] for row in range(16)}
        assert 0 < held_bytes(arena) <= arena.budget / 4


def test_a_small_read_leaves_the_large_arena_to_a_large_one():
    pool = ArenaPool()
    (large, first), (small, second) = pool.lend(LARGE), pool.lend(SMALL)
    del first, second
    (for_small, _lease), (for_large, _other) = pool.lend(SMALL), pool.lend(LARGE)
    assert (for_small, for_large) == (small, large)


def test_arenas_that_a_burst_needed_are_freed():
    pool = ArenaPool()
    burst = [pool.lend(LARGE) for _ in range(6)]
    kept = burst[3]
    del burst
    arena, _lease = pool.lend(LARGE)
    assert len(pool._arenas) == 3  # These two, and a spare one.
    assert kept[0] in pool._arenas and arena is not kept[0]


@pytest.mark.parametrize("threads", ["1", "4"])
def test_slow_files_are_read_by_a_process_that_has_few_handles_left(tmp_path, threads):
    run_with_slow_files(tmp_path, FEW_HANDLES, folder_of(tmp_path / "data", 800), threads)
