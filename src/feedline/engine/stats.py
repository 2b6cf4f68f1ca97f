"""Answers "is the loader my bottleneck?" from what the batches have cost."""

from typing import Any

from feedline.engine.costs import Costs

_STAGES = ("fetch", "probe", "draw", "execute", "pillow", "python", "batch_steps")
_KEEPS_UP_BELOW = 0.05
# Pillow releases the GIL only around the pixels, which up to here take less than its Python code.
_TINY_IMAGE_PIXELS = 128 * 128


def summarise(
    costs: Costs,
    skipped: dict[int, str],
    threads: int,
    remote: bool = False,
    shares_gil: bool = True,
    reads_in_python: bool = False,
) -> dict[str, Any]:
    """`costs` holds the workers' stages and the consumer's "wait", "start" and "away" seconds.

    `reads_in_python` says whether reading the data calls the user's `__getitem__`.
    """
    stages = {stage: float(costs[stage]) for stage in _STAGES}
    stages["execute"] = max(stages["execute"] - stages["pillow"], 0.0)  # One runs inside the other.
    wait_share = _share(costs["wait"], costs["wait"] + costs["away"])
    return {
        "samples": int(costs["samples"]),
        "batches": int(costs["batches"]),
        "skipped": len(skipped),
        "bad_samples": dict(skipped),
        "cache_hits": int(costs["cache_hits"]),
        "wait_seconds": float(costs["wait"]),
        "wait_share": wait_share,
        "stage_seconds": stages,
        "slow_path_share": _share(costs["pillow_samples"], costs["samples"]),
        "advice": _advice(
            costs, wait_share, _cause(costs, stages, threads, shares_gil, reads_in_python)
        ),
    } | ({"storage": _storage(costs)} if remote else {})


def _storage(costs: Costs) -> dict[str, float]:
    return {
        "requests": int(costs["requests"]),
        "bytes": int(costs["request_bytes"]),
        "retries": int(costs["retries"]),
        "wait_seconds": float(costs["storage_wait"]),
        "disk_cache_hits": int(costs["disk_hits"]),
    }


def _share(part: float, total: float) -> float:
    return min(part / total, 1.0) if total else 0.0


def _advice(costs: Costs, wait_share: float, cause: str) -> str:
    if not costs["away"]:
        return "Too few batches have been used to tell whether the loader keeps up."
    waited = f"your loop waited for it {wait_share:.0%} of the time"
    if wait_share < _KEEPS_UP_BELOW:
        return f"The loader is not the bottleneck: {waited}."
    if _share(costs["wait"] - costs["start"], costs["away"]) < _KEEPS_UP_BELOW:
        return (
            f"The loader keeps up once a pass is under way, but {waited} for first batches, "
            "which longer passes (epochs=) would spare."
        )
    return f"The loader is a bottleneck, as {waited}: {cause}."


def _cause(
    costs: Costs, stages: dict[str, float], threads: int, shares_gil: bool, reads_in_python: bool
) -> str:
    slow = costs["pillow_samples"]
    # Where Pillow decodes, it is also what makes reading headers slow.
    pillow = stages["pillow"] + stages["probe"] * _share(slow, costs["samples"])
    if costs["pillow_pixels"] < slow * _TINY_IMAGE_PIXELS:
        about_pillow = (
            "tiny files that Pillow decodes are bound by its hold on the GIL, so "
            'more threads will not help, but cache="memory" will, which decodes each only once'
        )
    else:
        about_pillow = (
            f"{_share(slow, costs['samples']):.0%} of the samples leave the fast path for Pillow, "
            "so store them as JPEG or add threads"
        )
    about_storage = (
        "waiting for object storage takes longest, so keep the data on a local disk with "
        'fl.open(cache_dir=...), or make fewer requests with shards and shuffle="blocks"'
    )
    about_python = "so give it more cores"
    if shares_gil:
        about_python = 'and only one thread at a time runs Python, so pass executor="processes"'
    about_reading = (
        f"your dataset's __getitem__ takes longest, {about_python}, with more threads if it waits "
        "for storage"
        if reads_in_python
        else "reading the data takes longest, so try more threads, faster storage or, on a "
        'spinning disk, shuffle="blocks"'
    )
    causes = {
        about_reading: stages["fetch"] - costs["storage_wait"],
        about_storage: costs["storage_wait"],
        about_pillow: pillow,
        f"your Map functions take longest, {about_python}, or use built-in steps where they "
        "exist": stages["python"],
        "the steps over whole batches take longest, so run them on the accelerator or add "
        "threads" + ', with executor="processes" if they are Python code' * shares_gil: stages[
            "batch_steps"
        ],
        "Python's work for each batch takes longest, so use larger batches": stages["draw"],
        f"decoding and transforming take longest, so give it more cores and threads (it has "
        f"{threads}) or store smaller images": stages["execute"],
    }
    return max(causes, key=causes.__getitem__)
