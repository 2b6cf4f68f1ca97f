"""The one hash behind fingerprints, cache keys and stamps. Stored files depend on its values."""

import hashlib
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from feedline.util.arguments import plain


class Digestible(ABC):
    @abstractmethod
    def digested(self) -> Any:
        """What `digest` takes in its place."""


def digest(*parts: Any) -> str:
    """A hash of arrays, bytes, `Digestible`s, lists of these, and values with a stable repr."""
    total = hashlib.sha256()
    for part in parts:
        part = part.digested() if isinstance(part, Digestible) else part
        if isinstance(part, list):
            total.update(digest(*part).encode())
        elif isinstance(part, np.ndarray):
            total.update(f"{part.dtype}{part.shape}".encode())
            total.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            total.update(part if isinstance(part, bytes) else ascii(plain(part)).encode())
        total.update(b"\0")
    return total.hexdigest()[:32]
