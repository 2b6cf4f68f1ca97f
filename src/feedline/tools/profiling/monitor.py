"""Watches a run from a thread of its own: the process's peak memory, and the machine's load."""

import resource
import threading
import time
from typing import Any, Self

from feedline.tools.profiling.results import Moment

_POLL_SECONDS = 0.025
_BLOCK_BYTES = 512


class Monitor:
    """A context manager. Its measures hold once it has ended."""

    def __init__(self, id: str, run: int) -> None:
        import psutil

        self._psutil, self._process, self._key = psutil, psutil.Process(), (id, run)
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="feedline-monitor", daemon=True)
        self.moments: list[Moment] = []
        self.peak_memory = 0

    def __enter__(self) -> Self:
        self._counted, self._counted_at = self._counters(), time.perf_counter()
        self._thread.start()
        self._blocks = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
        self._cpu, self._started = time.process_time(), time.perf_counter()
        return self

    def __exit__(self, *exception: object) -> None:
        self.seconds, self.cpu_seconds = self.elapsed(), time.process_time() - self._cpu
        blocks = resource.getrusage(resource.RUSAGE_SELF).ru_inblock - self._blocks
        self.disk_read_bytes = blocks * _BLOCK_BYTES
        self._ended.set()
        self._thread.join()
        self._note_memory()
        self._note_moment()

    def elapsed(self) -> float:
        return time.perf_counter() - self._started

    def _watch(self) -> None:
        while not self._ended.wait(_POLL_SECONDS):
            self._note_memory()
            if time.perf_counter() - self._counted_at >= 1:
                self._note_moment()

    def _note_memory(self) -> None:
        self.peak_memory = max(self.peak_memory, self._process.memory_info().rss)

    def _note_moment(self) -> None:
        counted, now = self._counters(), time.perf_counter()
        grown = {name: max(count - self._counted[name], 0) for name, count in counted.items()}
        cpu = sum(amount for name, amount in grown.items() if name.startswith("cpu_")) or 1
        rates: dict[str, Any] = {
            name: round(amount / (cpu if name.startswith("cpu_") else now - self._counted_at), 3)
            for name, amount in grown.items()
        }
        memory = self._psutil.virtual_memory()
        self.moments.append(
            Moment(
                *self._key,
                second=round(self.elapsed(), 3),
                open_files=self._process.num_fds(),
                memory_used=memory.used,
                memory_free=memory.free,
                memory_buffers=getattr(memory, "buffers", 0),
                memory_cached=getattr(memory, "cached", 0),
                **rates,
            )
        )
        self._counted, self._counted_at = counted, now

    def _counters(self) -> dict[str, float]:
        """A machine without disks or network has None for them, and only Linux counts waiting."""
        psutil, own = self._psutil, resource.getrusage(resource.RUSAGE_SELF)
        cpu, events = psutil.cpu_times(), psutil.cpu_stats()
        disk, network = psutil.disk_io_counters(), psutil.net_io_counters()
        return {
            "cpu_user": cpu.user + cpu.nice,
            "cpu_system": cpu.system,
            "cpu_idle": cpu.idle,
            "cpu_wait": getattr(cpu, "iowait", 0),
            "disk_read_per_s": getattr(disk, "read_bytes", 0),
            "disk_write_per_s": getattr(disk, "write_bytes", 0),
            "network_read_per_s": getattr(network, "bytes_recv", 0),
            "network_write_per_s": getattr(network, "bytes_sent", 0),
            "interrupts_per_s": events.interrupts,
            "context_switches_per_s": events.ctx_switches,
            "minor_faults_per_s": own.ru_minflt,
            "major_faults_per_s": own.ru_majflt,
        }
