"""Finding the shard and comparing ranks, through each library's real store on loopback."""

import json
import os
import socket
import subprocess
import sys

import pytest

pytestmark = pytest.mark.frameworks

JOIN = {
    "torch": """
import torch.distributed as dist
dist.init_process_group("gloo", f"tcp://{address}", rank=rank, world_size=2)
meet = dist.barrier
""",
    "jax": """
import itertools, jax
from jax._src.distributed import global_state
jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
jax.process_count()
barriers = map(str, itertools.count())
meet = lambda: global_state.client.wait_at_barrier(next(barriers), 60_000)
""",
}
SCRIPT = """
import json, sys, feedline as fl
from numbered import indices, loader_of
rank, address = int(sys.argv[1]), sys.argv[2]
early = loader_of(10, shard="auto")
{join}
def outcome(epoch=0, **options):
    meet()
    try:
        loader = loader_of(**options)
        loader.set_epoch(epoch)
        return indices(loader)
    except fl.FeedlineError as error:
        return str(error)
meet()
found = dict(
    early=indices(early),
    left_out=outcome(),
    seed=outcome(shard="auto", seed=rank),
    epoch=outcome(shard=(rank, 2), epoch=rank),
    data=outcome(shard="auto", count=20 + rank),
    unsharded=outcome(shard=False, seed=rank),
    alone=indices(early) if rank == 0 else [],
)
meet()
print(json.dumps(found))
"""


@pytest.mark.parametrize("library", JOIN)
def test_two_real_ranks(library):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(sys.path),
        "JAX_PLATFORMS": "cpu",
        "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
    }
    command = [sys.executable, "-c", SCRIPT.format(join=JOIN[library])]
    processes = [
        subprocess.Popen([*command, rank, address], env=environment, stdout=subprocess.PIPE)
        for rank in "01"
    ]
    try:
        ranks = [json.loads(p.communicate(timeout=100)[0].splitlines()[-1]) for p in processes]
    finally:
        for process in processes:
            process.kill()
    assert sorted(ranks[0]["early"] + ranks[1]["early"]) == list(range(10))
    assert len(ranks[0]["alone"]) == 5
    for found in ranks:
        assert "needs `shard`" in found["left_out"] and library in found["left_out"].lower()
        assert "disagree: seed is" in found["seed"]
        assert "disagree: the pass starts at epoch" in found["epoch"]
        assert "disagree: the data has" in found["data"]
        assert len(found["unsharded"]) == 22
