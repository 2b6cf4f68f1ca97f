"""What the adapters share."""

from typing import Any

import numpy as np

from feedline.engine.batches.assemble import rows_of
from feedline.errors import ArgumentError
from feedline.fields.field import DenseField, ObjectField
from feedline.fields.schema import Schema
from feedline.loader import Loader
from feedline.plan.planner import Plans
from feedline.steps.batch.patches import packed_fields
from feedline.steps.batch.step import PerView
from feedline.steps.batch.text import Tokenize
from feedline.util.arguments import several


def require_loader(adapter: str, loader: Any, *frameworks: str) -> Loader:
    if not isinstance(loader, Loader):
        raise ArgumentError(f"{adapter} takes a feedline Loader, not {type(loader).__name__}")
    if loader.arguments["framework"] not in frameworks:
        raise ArgumentError(f'{adapter} takes a Loader with framework="{frameworks[0]}"')
    return loader


def plans_of(loader: Loader) -> Plans:
    return loader._executor.config.plans


def real_rows(batch: dict[str, Any]) -> dict[str, Any]:
    """The batch without the rows that last="pad" has added or blanked."""
    valid = batch.get("valid")
    if valid is None or valid.all():
        return batch
    packed = packed_fields(batch)
    others = {name: column for name, column in batch.items() if name not in packed}
    return rows_of(others, np.flatnonzero(valid.tolist())) | packed


def by_name(loader: Loader, batch: Any) -> dict[str, Any]:
    """A batch as a dict, also where `fields` made it a tuple, with its lists of views marked."""
    if not isinstance(batch, dict):
        batch = dict(zip(several(loader.arguments["fields"]), batch, strict=True))
    views = len(plans_of(loader).chain.views)

    def marked(value: Any) -> Any:
        if views and type(value) is list and len(value) == views:
            rows = {tuple(getattr(view, "shape", ()))[:1] for view in value}
            return PerView(value) if len(rows) == 1 and rows != {()} else value
        return value

    return {name: marked(value) for name, value in batch.items()}


def batch_schema(loader: Loader, fields: dict[str, Any]) -> Schema:
    stated = plans_of(loader).batch_schema
    return stated.for_names([*stated, *fields])


def is_padded(schema: Schema, name: str) -> bool:
    field = schema[name]
    return name == schema.valid_name or (isinstance(field, ObjectField) and not field.is_drawn)


def varying_axes(loader: Loader, schema: Schema, name: str, rank: int, view: int = 0) -> list[int]:
    """The axes of a field whose length may differ even among full batches."""
    if is_padded(schema, name):
        return [1]
    if name == "pixel_mask":
        return [1, 2]
    if name == "pixel_values" and rank == 2:  # Patches end to end.
        return [0]
    if _may_be_tokens(loader, name) and rank == 2:
        return [1]
    if isinstance(field := schema[name], DenseField):
        top = 2 if field.is_image and loader.arguments["layout"] == "NCHW" else 1
        return [axis for axis, varies in enumerate(_sizes_vary(loader, view), top) if varies]
    return []


def _may_be_tokens(loader: Loader, name: str) -> bool:
    """They are padded to the longest text of each batch, unless the tokenizer says otherwise."""
    steps = loader.pipeline.steps
    return name not in loader.dataset.schema and any(isinstance(own, Tokenize) for own in steps)


def _sizes_vary(loader: Loader, view: int) -> list[bool]:
    """For height and width. After a Python step, only batches of one are likely to differ."""
    buckets, ends = loader.arguments["buckets"], loader._executor.config.ends
    if plans_of(loader).chain.collate or (buckets and buckets.sizes):
        return [True, True]
    end = ends[view] if view < len(ends) else None
    return [size is None for size in end.shape[:2]] if end else [loader.batch_size == 1] * 2
