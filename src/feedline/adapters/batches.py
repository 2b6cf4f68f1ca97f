"""What the adapters share."""

from typing import Any

from feedline.arguments import several
from feedline.errors import ArgumentError
from feedline.loader import Loader


def require_loader(adapter: str, loader: Any, *frameworks: str) -> Loader:
    if not isinstance(loader, Loader):
        raise ArgumentError(f"{adapter} takes a feedline Loader, not {type(loader).__name__}")
    if loader.arguments["framework"] not in frameworks:
        raise ArgumentError(f'{adapter} takes a Loader with framework="{frameworks[0]}"')
    return loader


def by_name(loader: Loader, batch: Any) -> dict[str, Any]:
    """A batch as a dict, also where the loader's `fields` made it a tuple."""
    if isinstance(batch, dict):
        return batch
    return dict(zip(several(loader.arguments["fields"]), batch, strict=True))
