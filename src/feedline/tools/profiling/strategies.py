"""The strategies that a pipeline allows, crossed with the settings that were asked for."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from feedline.cache.choose import CONCATENATED, IN_MEMORY, INDEXED, ONLINE, after
from feedline.data.dataset import Dataset
from feedline.errors import ArgumentError
from feedline.plan.chain import Chain
from feedline.plan.cuts import cacheable, cuts
from feedline.plan.split import split_name
from feedline.steps.python import Map

READINGS = ("cold", "warm", "memory")


@dataclass(frozen=True)
class Strategy:
    """One way to feed a pipeline. `Loader(cache=strategy)` caches at its split."""

    name: str
    #: How many steps run once.
    after: int
    cache: str
    threads: int = 1
    #: The files of a store that `prepare` writes. None where the loader's own cache is used.
    shards: int | None = None
    compression: str = "none"
    reading: str = "warm"

    @property
    def reads_source(self) -> bool:
        return self.name in (ONLINE, INDEXED)


def splits(data: Dataset, chain: Chain, indexable: bool, can_cache: bool) -> list[Strategy]:
    """A result that no cache may hold, such as one with moved masks, goes to a store."""
    longest = len(cacheable(chain, data.spec, data.schema)[-1].once)
    found = [Strategy(ONLINE, 0, ONLINE)]
    for cut in cuts(chain):
        if cut.separates_draft:
            continue
        steps = len(cut.once)
        name = split_name(steps, cut.once[-1].step) if steps else CONCATENATED
        split = Strategy(name, steps, after(min(steps, longest)))
        if can_cache and steps <= longest:
            found.append(split)
        elif steps <= len(chain.links):
            found.append(replace(split, shards=1))
    if indexable:
        found.insert(2, Strategy(INDEXED, 0, INDEXED))
    return found


def unsplit_note(chain: Chain) -> list[str]:
    """Says so where a function, and not a random step, ends the list of splits."""
    links = cuts(chain)[-1].rest.links
    if links and isinstance(links[0].step, Map) and not links[0].step.random:
        return [
            f"Nothing is stored from {links[0].label} on, as it is not declared pure. If it gives "
            "one image the same result every time, write Map(function, pure=True)."
        ]
    return []


def selected(found: list[Strategy], wanted: Sequence[Any]) -> list[Strategy]:
    """By name or by the number of steps. Fully online stays, as the others' yardstick."""
    known: dict[Any, Strategy] = {split.name: split for split in found}
    for split in found:
        if split.name == INDEXED:
            known["index"] = split  # As `Loader(cache=)` has it.
        elif not split.reads_source:
            known |= dict.fromkeys([split.after, str(split.after), after(split.after)], split)
    for name in wanted:
        if not isinstance(name, str | int) or name not in known:
            raise ArgumentError(
                f"there is no strategy {name!r}. This data and pipeline allow: "
                f"{', '.join(split.name for split in found)}. Nothing is stored past a random "
                "step, or a function that is not declared pure."
            )
    chosen = [found[0], *(known[name] for name in wanted)]
    return [split for split in found if split in chosen]


def crossed(
    found: list[Strategy],
    chain: Chain,
    data_in_memory: bool,
    threads: Sequence[int],
    shards: Sequence[int | None],
    compressions: Sequence[str],
    readings: Sequence[str],
) -> list[Strategy]:
    """Every combination once. A setting that does not apply to a split is left at its default."""
    combined = []
    for split, count, files, compression, reading in itertools.product(
        found, threads, shards, compressions, readings
    ):
        strategy = replace(split, threads=count, reading=reading)
        # The loader's cache would stay in memory, and so be neither cold nor fit for large data.
        needs_store = (reading == "cold" and data_in_memory) or (
            reading != "memory" and cuts(chain)[split.after].has_users_code
        )
        if split.reads_source:
            strategy = replace(strategy, reading="warm" if reading == "memory" else reading)
        elif (files or compression != "none" or needs_store) and split.after <= len(chain.links):
            strategy = replace(strategy, shards=files or 1, compression=compression)
        if strategy.reading == "memory":
            strategy = replace(strategy, cache=split.cache + IN_MEMORY)
        combined.append(strategy)
    return list(dict.fromkeys(combined))
