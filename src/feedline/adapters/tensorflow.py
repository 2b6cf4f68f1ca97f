"""A loader as a `tf.data.Dataset`."""

from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from feedline.adapters.batches import batch_schema, by_name, is_padded, require_loader, varying_axes
from feedline.errors import ArgumentError
from feedline.fields.field import DenseField
from feedline.fields.schema import Schema
from feedline.handover.tensorflow import TensorFlowHandover
from feedline.loader import Loader
from feedline.steps.batch.step import PerSample


def as_dataset(loader: Loader) -> Any:
    """The loader's batches, with every size that cannot vary in their specs.

    Each iteration of the dataset is a pass of the loader. Views become a tuple.
    """
    require_loader("as_dataset", loader, "numpy", "tensorflow")
    handover, first = TensorFlowHandover("NHWC", None), loader.peek()
    schema = handover.schema = batch_schema(loader, by_name(loader, first))

    def tensors(batch: Any) -> dict[str, Any]:
        named = by_name(loader, batch)
        return {name: _as_tensors(handover, name, value) for name, value in named.items()}

    def arranged(fields: dict[str, Any]) -> Any:
        return fields if loader.arguments["fields"] is None else tuple(fields.values())

    def batches() -> Iterator[Any]:
        return map(arranged, map(tensors, loader))

    specs = {name: _specs(loader, schema, name, value) for name, value in tensors(first).items()}
    dataset = tf.data.Dataset.from_generator(batches, output_signature=arranged(specs))
    options = tf.data.Options()
    # The loader's `shard` has divided the data already.
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    # The loader prefetches. More of that would only put its state ahead of the model.
    options.experimental_optimization.inject_prefetch = False
    if (count := _cardinality(loader)) is not None:
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(count))
    return dataset.with_options(options)


def _cardinality(loader: Loader) -> int | None:
    if loader.arguments["epochs"] is None:
        return int(tf.data.INFINITE_CARDINALITY)
    # A restored pass is shorter than the later ones.
    return None if loader._place.restored else len(loader)


def _as_tensors(handover: TensorFlowHandover, name: str, value: Any) -> Any:
    if tf.is_tensor(value):
        return value
    if isinstance(value, PerSample):
        raise ArgumentError(
            f'"{name}" has an array for each sample, which a tf.data.Dataset cannot hold. Leave it '
            "out of the loader's fields, or use PadToLargest() in place of AsLists()."
        )
    column = handover.column(name, value)
    if tf.is_tensor(column):
        return column
    if isinstance(handover.schema[name], DenseField) or is_padded(handover.schema, name):
        return tuple(_as_tensors(handover, name, view) for view in column)
    raise ArgumentError(
        f'the rows of "{name}" form no tensor: they differ in shape or are no numbers or text. '
        "Leave it out of the loader's fields."
    )


def _specs(loader: Loader, schema: Schema, name: str, value: Any, view: int = 0) -> Any:
    if isinstance(value, tuple):
        return tuple(_specs(loader, schema, name, one, view) for view, one in enumerate(value))
    varying = varying_axes(loader, schema, name, len(value.shape), view)
    varying += [0] * (loader.arguments["last"] == "keep")
    shape = [None if axis in varying else size for axis, size in enumerate(value.shape)]
    return tf.TensorSpec(shape, value.dtype)
