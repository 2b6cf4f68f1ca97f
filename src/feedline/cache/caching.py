"""A loader's `cache` argument: choosing a strategy, and opening its cache."""

import re
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import PIL

from feedline import _native
from feedline.cache.blobs import Blobs, empty_size
from feedline.cache.choose import CONCATENATED, IN_MEMORY, INDEXED, ONLINE, Room, after, choose
from feedline.cache.options import Option, index_option, option_for
from feedline.cache.trials import Trials
from feedline.engine.builder import BatchBuilder
from feedline.engine.reader import Reader
from feedline.errors import ArgumentError, FeedlineError
from feedline.io.cache.folder import cache_folder, label, locked, make_folder, section
from feedline.io.cache.indexes import Index, Watch, cached_index
from feedline.io.urls.typed import cache_directory
from feedline.order.cores import free_memory, local_ranks
from feedline.order.fingerprint import step_fingerprint
from feedline.plan.chain import Chain
from feedline.plan.cuts import cacheable, cuts
from feedline.util.digest import digest
from feedline.util.forks import this_process
from feedline.util.sizes import byte_count, shown
from feedline.util.wording import warn

_PROBED_SAMPLES = 64
#: Goes up when what earlier runs have cached must not be served.
_VERSION = 2


class OpenCache(NamedTuple):
    """What a worker process needs to share its loader's cache. It inherits the descriptor."""

    strategy: str
    path: Path | None
    descriptor: int
    budget: int

    def reader(self, builder: BatchBuilder, workers: int) -> Reader | None:
        samples = len(builder.data)
        # Opened anew, since a lock on the inherited descriptor would be every worker's at once.
        source = self.path or Path(f"/proc/self/fd/{self.descriptor}")
        if source.exists():
            blobs = Blobs(source.open("r+b", buffering=0), samples, self.budget, self.path)
        else:  # As on macOS, where a file without a name cannot be opened again.
            blobs = Blobs.in_memory(samples, self.budget // workers)
        option = option_for(builder, self.strategy)
        return option and option.reader_over(blobs)


class Caching:
    """Nothing is measured or opened before the first use."""

    def __init__(self, cache: Any, budget: Any, folder: Any, threads: int) -> None:
        self._wanted, self._private = _parsed(cache)
        self._threads = threads
        self._budget = None if budget is None else byte_count("cache_budget", budget)
        self._given_folder = cache_directory(folder)
        self._folder = self._given_folder or cache_folder()
        self._neighbours = 1
        if cache is None and (budget is not None or folder is not None):
            warn(
                "nothing is cached: cache_budget and cache_dir only take effect with cache=. Add "
                'cache="auto", or cache=False if no cache is meant. To keep what is downloaded '
                "from a URL, give them to fl.open."
            )
        self._opened: tuple[tuple[int, object], Reader | None, list[str]] | None = None
        self.blobs: Blobs | None = None
        self._open_cache: OpenCache | None = None

    @property
    def wanted(self) -> bool:
        return bool(self._wanted != ONLINE)

    def move_to(self, threads: int, neighbours: int) -> None:
        """For a copy in a Ray actor. The loader has up to `neighbours` of them on this node."""
        self._threads, self._neighbours = threads, neighbours
        self._folder = self._given_folder or cache_folder()

    def leave_to_device(self, whole: Chain, host: Chain) -> None:
        """Where a device runs the last steps, the result before them is kept instead of theirs."""
        last = len(cuts(host)) - 1
        if self._wanted in [after(len(cut.once)) for cut in cuts(whole)[last:]]:
            self._wanted = after(last)

    def reader(self, builder: BatchBuilder) -> Reader | None:
        return self._open(builder)[0]

    def opened(self, builder: BatchBuilder) -> OpenCache | None:
        return self._open_cache if self.reader(builder) else None

    def explain(self, builder: BatchBuilder) -> list[str]:
        return self._open(builder)[1]

    def close(self) -> None:
        self._opened = self.blobs = None

    def _open(self, builder: BatchBuilder) -> tuple[Reader | None, list[str]]:
        if not self.wanted:
            return None, []
        # A forked child needs locks and a file handle of its own.
        owner = (this_process(), builder.plans)
        if self._opened is None or self._opened[0] != owner:
            self._opened = (owner, *self._set_up(builder))
        return self._opened[1:]

    def _set_up(self, builder: BatchBuilder) -> tuple[Reader | None, list[str]]:
        data = builder.data
        stamps = data.stamps(np.array([0, len(data) - 1]))
        # A seek index is checked against the bytes themselves, so it needs no stamps.
        if stamps is None and not (self._wanted in ("auto", INDEXED) and index_option(builder)):
            return None, ["cache: none, as nothing tells whether this data's samples have changed"]
        shared = self._wanted != "memory" and stamps is not None and bool(stamps.all())
        shared = shared and not self._private
        if not shared:
            return self._in_memory(builder, self._budget_for(shared=False))
        try:
            make_folder(section(self._folder, "samples"))
            versions = _VERSION, _native.KERNEL_VERSION, PIL.__version__
            key = [data.fingerprint(), data.locate(0), *versions]
            return self._chosen(builder, self._budget_for(shared=True), key)
        except FeedlineError:
            raise
        except OSError as error:
            warn(f"caching in memory, as {self._folder} cannot be written ({error.strerror})")
        # A budget that was meant for a disk may be far more than the memory.
        return self._in_memory(builder, min(self._budget_for(shared=False), self._spare_memory()))

    def _in_memory(self, builder: BatchBuilder, budget: int) -> tuple[Reader | None, list[str]]:
        try:
            return self._chosen(builder, budget, None)
        except FeedlineError:
            raise
        except OSError as error:
            cause = f"it cannot be made in memory ({error.strerror})"
        warn(f"running without a cache, as {cause}")
        return None, [f"cache: none, as {cause}"]

    def _chosen(
        self, builder: BatchBuilder, budget: int, key: list[Any] | None
    ) -> tuple[Reader | None, list[str]]:
        """`key` tells the data apart in the cache folder. Without one, that is not used."""
        data = builder.data
        if budget <= empty_size(len(data)):
            return None, [f"cache: none, as a budget of {shown(budget)} holds no sample"]
        strategy, reasons = self._wanted, ["as asked for"]
        if strategy in ("auto", "memory"):
            strategy, reasons = self._remembered_choice(builder, budget, key)
        # The trials count CPU time alone, and would have every epoch download the data again.
        downloads = not all(access.is_kept for access in data.accesses)
        downloads = downloads and data.stamps(np.array([0])) is not None
        if self._wanted == "auto" and strategy in (ONLINE, INDEXED) and downloads:
            strategy, reasons = CONCATENATED, ["the data would be read from object storage again"]
        option = None if strategy == ONLINE else option_for(builder, strategy)
        reasons = [f"  {line}" for line in reasons]
        if option is None:
            return None, ["cache: none, as nothing that may be kept would save time", *reasons]
        if key and option.identity is not None:
            path = self._folder / "samples" / digest(key, option.identity)
            blobs, where = self._fresh_blobs(builder, path, budget, option), f"in {path}"
        else:
            budget = self._budget_for(shared=False) if key else budget
            blobs, where = Blobs.in_memory(len(data), budget), "in this process's memory"
        self.blobs = blobs
        self._open_cache = OpenCache(strategy, blobs.path, blobs.fileno(), budget)
        return option.reader_over(blobs), [
            f"cache: {strategy} keeps {option.keeps} {where}, up to {shown(budget)}",
            *reasons,
        ]

    def _budget_for(self, shared: bool) -> int:
        if self._budget is not None:
            return self._budget if shared else self._budget // self._neighbours
        if shared:
            return min(free_memory(), shutil.disk_usage(self._folder).free) // 2
        return self._spare_memory()

    def _spare_memory(self) -> int:
        return free_memory() // 2 // local_ranks() // self._neighbours

    def _remembered_choice(
        self, builder: BatchBuilder, budget: int, key: list[Any] | None
    ) -> tuple[str, list[str]]:
        """The first rank measures, and the others and later runs follow it to the same cache."""
        if key is None:
            return self._measured_choice(builder, budget)
        allowed = [cut.has_users_code for cut in cuts(builder.plans.chain)]
        steps = list(map(step_fingerprint, builder.plans.chain.every_step()))
        key = [builder.data.locate(0), key, repr(builder.data.schema), steps, allowed, self._budget]

        def measure(watch: Watch) -> Index:
            return Index(facts={"choice": self._measured_choice(builder, budget)})

        strategy, reasons = cached_index("choice-1", key, measure, self._folder).facts["choice"]
        return strategy, reasons

    def _measured_choice(self, builder: BatchBuilder, budget: int) -> tuple[str, list[str]]:
        data, in_memory = builder.data, self._wanted == "memory"
        strategies = [
            after(len(cut.once))
            for cut in cacheable(builder.plans.chain, data.spec, data.schema)
            if cut.promising and data.stamps(np.array([0])) is not None
        ] + ([] if in_memory else [INDEXED])
        options = {name: option for name in strategies if (option := option_for(builder, name))}
        if not options:
            if any(cut.separates_draft for cut in cuts(builder.plans.chain)):
                return ONLINE, ["a draft Decode is kept only together with its resize"]
            return ONLINE, ["no result comes before the first random step or impure function"]
        trials = Trials(builder)
        measured = [trials.of(name, option.reader_over) for name, option in options.items()]
        room = Room(len(data), budget, budget if in_memory else free_memory(), self._threads)
        return choose(trials.online(), measured, room, forced=in_memory)

    def _fresh_blobs(self, builder: BatchBuilder, path: Path, budget: int, option: Option) -> Blobs:
        """Stale blobs keep their room, so a cache with many of them is begun again."""
        data = builder.data
        with locked(path.with_suffix(".renewal")):
            blobs = Blobs.at(path, len(data), budget)
            filled = blobs.filled()
            probed = filled[:: max(len(filled) // _PROBED_SAMPLES, 1)]
            stamps = option.stamps(probed)
            assert stamps is not None
            too_large = self._budget is not None and blobs.size() > budget
            if too_large or blobs.current(probed, stamps).sum() < 0.75 * len(probed):
                path.unlink(missing_ok=True)
                blobs = Blobs.at(path, len(data), budget)
            label(path, f"{option.keeps}: {len(data):,} samples from {data.locate(0)} on")
        return blobs


def _parsed(cache: Any) -> tuple[str, bool]:
    """The strategy that `Loader(cache=)` names, and whether it must stay in this process."""
    given = getattr(cache, "cache", cache)
    given = "auto" if given is True else given or ONLINE
    name = given.removesuffix(IN_MEMORY) if isinstance(given, str) else ""
    private = name != given
    if split := re.fullmatch(r"after-([1-9]\d*)|([1-9]\d*)-.+", name):  # Or as in "2-resize".
        return after(int(split[1] or split[2])), private
    name = INDEXED if name == "index" else name
    if name not in ("auto", "memory", ONLINE, CONCATENATED, INDEXED):
        raise ArgumentError(
            f'cache must be "auto", "memory", "index" or a profile\'s strategy, not {cache!r}'
        )
    return name, private
