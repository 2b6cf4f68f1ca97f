"""TFDS's split syntax: `train`, `train[:10%]`, `train[-3:]+test`, `train[2shard]`, `all`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from feedline.errors import ArgumentError
from feedline.formats.discovery.splits import choose_split

_TERM = re.compile(r"([\w-]+)(?:\[(.*)\])?")
_WHOLE = r"-?\d+(?:_\d+)*"
_FORMS = "Write it like 'train', 'train[100:200]', 'train[:10%]', 'train[:4shard]' or 'train+test'."


def resolve(
    where: str, split: str, shard_lengths: Mapping[str, Sequence[int]]
) -> list[tuple[str, range]]:
    """Each term's split, and the positions that it takes from it."""
    terms: list[tuple[str, range]] = []
    for term in re.sub(r"\s", "", split).split("+"):
        match = _TERM.fullmatch(term)
        if not match:
            raise ArgumentError(f"split {split!r} cannot be understood. {_FORMS}")
        name, selector = match.groups()
        if name == "all":
            if selector is not None:
                raise ArgumentError(f"split {term!r}: 'all' cannot be sliced. Slice each split.")
            terms += [(each, range(sum(lengths))) for each, lengths in shard_lengths.items()]
        else:
            name = choose_split(where, shard_lengths, name)
            terms.append((name, _positions(term, selector, shard_lengths[name])))
    if not any(positions for _, positions in terms):
        raise ArgumentError(f"split {split!r} selects no samples.")
    return terms


def _positions(term: str, selector: str | None, shard_lengths: Sequence[int]) -> range:
    size = sum(shard_lengths)
    if selector is None:
        return range(size)
    if shard := re.fullmatch(rf"({_WHOLE})shard", selector):
        selector = f"{shard[0]}:{int(shard[1]) + 1 or ''}"
    # One bound may give the unit for both.
    unit = next((unit for unit in ("%", "shard") if unit in selector), "")
    number = rf"{_WHOLE}\.?\d*|-?\.\d+" if unit == "%" else _WHOLE
    bound = f"(?:({number})(?:{unit})?)?"
    if not (match := re.fullmatch(f"{bound}:{bound}", selector)):
        raise ArgumentError(f"split {term!r} cannot be understood. {_FORMS}")
    bounds: list[Any] = [(float if unit == "%" else int)(n) if n else None for n in match.groups()]
    if unit == "shard":
        first, end, _ = slice(*bounds).indices(len(shard_lengths))
        return range(sum(shard_lengths[:first]), sum(shard_lengths[:end]))
    limit = 100 if unit == "%" else size
    if any(abs(bound or 0) > limit for bound in bounds):
        raise ArgumentError(
            f"split {term!r} reaches past the split's {size:,} samples. "
            f"Keep each bound within {limit:,}{unit} of either end."
        )
    if unit == "%":
        bounds = [None if bound is None else round(bound * size / 100) for bound in bounds]
    return range(size)[slice(*bounds)]
