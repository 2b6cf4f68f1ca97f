"""`pad_to_batch`, for batches that do not come from a loader with last="pad"."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from feedline.errors import ArgumentError
from feedline.steps.batch.step import PerSample
from feedline.util.arguments import is_from, whole


def pad_to_batch(batch: Any, size: int) -> Any:
    """Append rows of zeros to every array in a nest of tuples, lists and dicts, up to `size`.

    Structure and dtypes are kept, and a full array comes back as it is. A list of texts is a
    column, and gets empty ones. To tell the real rows, put a column of ones in the batch first.
    """
    size = whole("size", size, 1)
    lengths: dict[str, int] = {}
    _each_leaf(batch, "batch", lambda path, leaf: lengths.setdefault(path, _length(path, leaf)))
    first = next(iter(lengths), "")
    for path, length in lengths.items():
        if length != lengths[first]:
            raise ArgumentError(
                f"the leading sizes do not match: {first} has {lengths[first]:,} rows, "
                f"and {path} has {length:,}"
            )
    if lengths.get(first, 0) > size:
        raise ArgumentError(
            f"the batch is too long: it has {lengths[first]:,} rows, more than size={size:,}"
        )
    return _each_leaf(batch, "batch", lambda path, leaf: _padded(leaf, size - lengths[path]))


def _each_leaf(nest: Any, path: str, change: Callable[[str, Any], Any]) -> Any:
    if isinstance(nest, Mapping):
        items = {key: _each_leaf(value, f"{path}[{key!r}]", change) for key, value in nest.items()}
        if not isinstance(nest, dict):
            return items
        like = nest.copy()
        like.update(items)
        return like
    if isinstance(nest, tuple) or (isinstance(nest, list) and not _is_column(nest)):
        parts = [_each_leaf(item, f"{path}[{place}]", change) for place, item in enumerate(nest)]
        return getattr(nest, "_make", type(nest))(parts)
    return change(path, nest)


def _is_column(items: list[Any]) -> bool:
    return isinstance(items, PerSample) or (bool(items) and all(map(np.isscalar, items)))


def _length(path: str, leaf: Any) -> int:
    if not isinstance(leaf, list) and not len(getattr(leaf, "shape", ())):
        raise ArgumentError(
            f"{path} is a scalar. Every leaf needs a first axis to be padded along."
        )
    if isinstance(leaf, PerSample) and not leaf:
        raise ArgumentError(
            f'{path} is an empty list, so the shape of a row is unknown. Use Loader(last="pad").'
        )
    return len(leaf)


def _padded(leaf: Any, rows: int) -> Any:
    if not rows:
        return leaf
    if isinstance(leaf, PerSample):
        return PerSample([*leaf, *(_blank(leaf[0]) for _ in range(rows))])
    if isinstance(leaf, list):
        return leaf + [type(leaf[0])()] * rows
    shape = (rows, *leaf.shape[1:])
    if is_from(leaf, "torch"):
        import torch

        return torch.cat([leaf, leaf.new_zeros(shape)])
    if is_from(leaf, "tensorflow"):
        import tensorflow as tf

        return tf.concat([leaf, tf.zeros(shape, leaf.dtype)], 0)
    library = leaf.__array_namespace__() if hasattr(leaf, "__array_namespace__") else np
    return library.concatenate([leaf, library.zeros(shape, leaf.dtype)])


def _blank(item: Any) -> Any:
    """Like a sample's item: a black image, or no objects."""
    if isinstance(item, dict):
        return {
            name: own[:0] if hasattr(own, "shape") else type(own)() for name, own in item.items()
        }
    return item[:0] if "bool" in str(item.dtype) else _padded(item[:0], len(item))
