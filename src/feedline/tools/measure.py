"""How fast a loader runs when nothing slows it down."""

import resource
import sys
import time
from typing import Any

import psutil

from feedline import _native
from feedline.loader import Loader
from feedline.util.arguments import number
from feedline.util.progress import progress

_WARM_UP_SHARE = 0.2
_BYTES_IN_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def measure(loader: Loader, seconds: float) -> dict[str, Any]:
    """Drains an endless loader for about this long, after a warm-up."""
    seconds = number("seconds", seconds, 0.01)
    started = time.perf_counter()
    batches = iter(loader)
    next(batches)
    first_batch = time.perf_counter() - started
    workers = psutil.Process().children() if loader.arguments["executor"] == "processes" else []

    def cpu_time() -> float:
        return time.process_time() + sum(sum(own.cpu_times()[:2]) for own in workers)

    threads = loader.stats().get("cluster", {"threads": loader.threads})["threads"]

    with progress("streaming batches", round(seconds * 1000)) as advance:

        def drain(duration: float, shown: bool) -> tuple[int, float]:
            begun = last = time.perf_counter()
            images = count = 0
            # Threads finish in rounds, so only whole rounds are timed.
            while last - begun < duration or count % threads or not count:
                images += len(next(batches)["index"])
                count += 1
                now = time.perf_counter()
                advance(shown * (round(now * 1000) - round(last * 1000)))
                last = now
            return images, last - begun

        drain(seconds * _WARM_UP_SHARE, shown=False)
        cpu, before = cpu_time(), loader.stats().get("cluster")
        images, wall = drain(seconds, shown=True)
        cpu = cpu_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _BYTES_IN_RSS_UNIT
    peak += sum(own.memory_full_info().uss for own in workers)
    on_ray = {}
    if before:
        after = loader.stats()["cluster"]
        on_ray = {
            "actors": after["actors"],
            "consumer_cpu_us_per_image": round(cpu / max(images, 1) * 1e6, 1),
            "bytes_per_image": round(after["bytes_received"] / max(after["samples_received"], 1)),
        }
        cpu += after["cpu_seconds"] - before["cpu_seconds"]
    return {
        "images_per_s": round(images / wall, 1),
        "cpu_us_per_image": round(cpu / max(images, 1) * 1e6, 1),
        "peak_memory_mb": round(peak / 1e6),
        "first_batch_s": round(first_batch, 3),
        "images": images,
        "batch_size": loader.batch_size,
        "threads": threads,
        "simd": _native.level,
    } | on_ray


def describe(result: dict[str, Any]) -> str:
    on_ray = (
        "\nRay's actors send {bytes_per_image:,} bytes an image, which takes this process "
        "{consumer_cpu_us_per_image:,.1f} µs of that time. The memory is this process's."
    )
    return (
        "{images_per_s:,.0f} images/s on {threads} threads ({simd}), in batches of {batch_size}\n"
        "{cpu_us_per_image:,.1f} µs of CPU time an image\n"
        "{peak_memory_mb:,} MB of memory at most\n"
        "{first_batch_s:.2f} s to the first batch" + on_ray * ("actors" in result)
    ).format(**result)
