"""`mix`: several datasets as one, each with its share of the samples that a loader delivers."""

from collections.abc import Iterable, Sequence
from typing import Any

from feedline.data.dataset import Dataset
from feedline.data.picks import Slice
from feedline.data.views import Concatenation, Selection
from feedline.errors import ArgumentError
from feedline.util.arguments import number, several
from feedline.util.wording import counted, some


def mix(
    datasets: Iterable[Dataset], weights: Any = None, *, fields: Sequence[str] | None = None
) -> Dataset:
    """The datasets end to end. A loader draws from each in proportion to its weight.

    Args:
        weights: A number for each dataset, whatever its length. By default they are equal.
        fields: What to keep besides the image. By default, the fields that all datasets have.
    """
    parts = [] if isinstance(datasets, Dataset) else list(several(datasets))
    if not parts or not all(isinstance(part, Dataset) for part in parts):
        raise ArgumentError("mix takes a list of datasets, as in mix([one, other], [0.7, 0.3])")
    shares = [1.0] * len(parts) if weights is None else _weights(weights, parts)
    for place, (part, share) in enumerate(zip(parts, shares, strict=True), 1):
        if share and not len(part):
            raise ArgumentError(f"dataset {place} has no samples. Leave it out of the mixture.")
    kept = _common_fields(parts) if fields is None else _chosen_fields(fields, parts)
    return Dataset(Concatenation([part.source for part in parts], kept, shares))


def unmixed(data: Dataset) -> Dataset:
    """The same samples, of which a loader delivers each once."""
    plain = Selection(data.source, Slice(range(len(data))))
    plain.shares = ()
    return Dataset(plain)


def _weights(weights: Any, parts: list[Dataset]) -> list[float]:
    given = [number("each weight", weight, 0) for weight in several(weights)]
    if len(given) != len(parts):
        raise ArgumentError(
            f"mix needs a weight for each dataset, but has {counted(len(given), 'weight')} for "
            f"{counted(len(parts), 'dataset')}"
        )
    if not any(given):
        raise ArgumentError("weights are all zero, so no sample could be drawn")
    return given


def _chosen_fields(fields: Sequence[str], parts: list[Dataset]) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(name for name in several(fields) if name != "image"))
    for place, part in enumerate(parts, 1):
        if missing := [name for name in names if name not in part.fields]:
            own = some(["image", *part.fields])
            raise ArgumentError(f"dataset {place} has no {some(missing)}. It has {own}.")
    return names


def _common_fields(parts: list[Dataset]) -> tuple[str, ...]:
    """Metadata that only some have is left out. So are targets, unless none would be left."""
    common = [name for name in parts[0].fields if all(name in part.fields for part in parts)]
    targets = [_targets(part) for part in parts]
    shared = set.intersection(*targets)
    if "text" in shared and any(part.classes != parts[0].classes for part in parts):
        # Captioned images often lie in subfolders, whose names are classes of no use here.
        common = [name for name in common if name != "label"]
    if not shared and (lost := sorted(set.union(*targets))):
        place = next(n for n, own in enumerate(targets, 1) if lost[0] not in own)
        raise ArgumentError(
            f"dataset {place} has no {lost[0]!r}, which another has, so the mixture would have "
            f"nothing to train on. Open it with that field, or pass fields={tuple(common)!r} to "
            "mix the images without it."
        )
    return tuple(common)


def _targets(data: Dataset) -> set[str]:
    schema = data.schema
    names = {field.name for field in (*schema.labels, *schema.dense, *schema.targets)}
    return names | ({"text"} & set(data.fields))
