"""A loader as a `tf.data.Dataset`."""

from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from feedline.adapters.batches import by_name, require_loader
from feedline.errors import ArgumentError
from feedline.fields.field import DenseField, ObjectField
from feedline.fields.schema import Schema
from feedline.handover.tensorflow import TensorFlowHandover
from feedline.loader import Loader
from feedline.plan.check import check
from feedline.steps.batch.step import PerSample
from feedline.steps.batch.text import Tokenize


def as_dataset(loader: Loader) -> Any:
    """The loader's batches, with every size that cannot vary in their specs.

    Each iteration of the dataset is a pass of the loader. Views become a tuple.
    """
    require_loader("as_dataset", loader, "numpy", "tensorflow")
    handover, first = TensorFlowHandover("NHWC", None), loader.peek()
    stated = loader.pipeline.plans(loader.dataset).batch_schema
    schema = handover.schema = stated.for_names([*stated, *by_name(loader, first)])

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
    if isinstance(handover.schema[name], DenseField) or _is_padded(handover.schema, name):
        return tuple(_as_tensors(handover, name, view) for view in column)
    raise ArgumentError(
        f'the rows of "{name}" form no tensor: they differ in shape or are no numbers or text. '
        "Leave it out of the loader's fields."
    )


def _is_padded(schema: Schema, name: str) -> bool:
    field = schema[name]
    return name == schema.valid_name or (isinstance(field, ObjectField) and not field.is_drawn)


def _specs(loader: Loader, schema: Schema, name: str, value: Any, view: int = 0) -> Any:
    if isinstance(value, tuple):
        return tuple(_specs(loader, schema, name, one, view) for view, one in enumerate(value))
    shape = value.shape.as_list()
    if loader.arguments["last"] == "keep":
        shape[0] = None
    if _is_padded(schema, name):
        shape[1] = None
    elif name == "pixel_mask":
        shape[1:] = None, None
    elif name == "pixel_values" and len(shape) == 2:  # Patches end to end.
        shape[0] = None
    elif _may_be_tokens(loader, name) and len(shape) == 2:
        shape[1] = None
    elif isinstance(field := schema[name], DenseField):
        top = 2 if field.is_image and loader.arguments["layout"] == "NCHW" else 1
        for axis, varies in enumerate(_sizes_vary(loader, view), top):
            shape[axis] = None if varies else shape[axis]
    return tf.TensorSpec(shape, value.dtype)


def _may_be_tokens(loader: Loader, name: str) -> bool:
    """They are padded to the longest text of each batch, unless the tokenizer says otherwise."""
    steps = loader.pipeline.steps
    return name not in loader.dataset.schema and any(isinstance(own, Tokenize) for own in steps)


def _sizes_vary(loader: Loader, view: int) -> list[bool]:
    """For height and width. After a Python step, only batches of one are likely to differ."""
    chain, buckets = loader.pipeline.plans(loader.dataset).chain, loader.arguments["buckets"]
    if chain.collate or (buckets and buckets.sizes):
        return [True, True]
    ends = check(chain, loader.dataset.spec)
    end = ends[view] if view < len(ends) else None
    return [size is None for size in end.shape[:2]] if end else [loader.batch_size == 1] * 2
