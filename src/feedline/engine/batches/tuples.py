"""A loader's `fields`: batches as tuples instead of dicts."""

from collections.abc import Sequence
from typing import Any

from feedline.engine.builder import FinishedBatch
from feedline.errors import ArgumentError
from feedline.fields.schema import Schema
from feedline.util.arguments import one_of


def check_tuple(fields: Sequence[str] | None, known: Schema | None, last: str) -> None:
    """`known` are the data's fields, unless a function may add to them."""
    if fields is None:
        return
    if last == "pad" and "valid" not in fields:
        raise ArgumentError('with last="pad", fields must include "valid" to tell the real rows')
    if known is not None:
        names = [*known, "index", *([known.valid_name] if known.valid_name else [])]
        names += ["valid"] * (last == "pad")
        for name in fields:
            one_of("each of fields", name, names)


def as_given(fields: Sequence[str] | None, finished: FinishedBatch) -> Any:
    """The batch in the form that the caller gets."""
    if fields is None:
        return finished.batch
    return tuple(finished.batch[one_of("each of fields", name, finished.batch)] for name in fields)
