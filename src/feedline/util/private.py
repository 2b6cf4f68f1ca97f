"""Checks that a library still has a private name. pyproject.toml bounds each one's version."""

import operator
import sys

from feedline.errors import MissingExtraError


def require_private(library: str, owner: object, *names: str) -> None:
    """`names` are attributes of `owner`, and may hold dots."""
    for name in names:
        try:
            operator.attrgetter(name)(owner)
        except AttributeError:
            version = getattr(sys.modules.get(library), "__version__", "")
            raise MissingExtraError(
                f"{library} {version} has no {name}, which feedline needs. Install an older "
                "version of it, or upgrade feedline."
            ) from None
