"""What the adapters share."""

from typing import Any

import numpy as np

from feedline.engine.batches.assemble import rows_of
from feedline.errors import ArgumentError
from feedline.loader import Loader
from feedline.steps.batch.patches import packed_fields
from feedline.steps.batch.step import PerView
from feedline.util.arguments import several


def require_loader(adapter: str, loader: Any, *frameworks: str) -> Loader:
    if not isinstance(loader, Loader):
        raise ArgumentError(f"{adapter} takes a feedline Loader, not {type(loader).__name__}")
    if loader.arguments["framework"] not in frameworks:
        raise ArgumentError(f'{adapter} takes a Loader with framework="{frameworks[0]}"')
    return loader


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
    views = len(loader._executor.config.plans.chain.views)

    def marked(value: Any) -> Any:
        if views and type(value) is list and len(value) == views:
            rows = {tuple(getattr(view, "shape", ()))[:1] for view in value}
            return PerView(value) if len(rows) == 1 and rows != {()} else value
        return value

    return {name: marked(value) for name, value in batch.items()}
