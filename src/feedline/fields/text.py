"""Text, such as a caption. A sample may have several, and a batch has a list of `str`."""

from typing import Any

import numpy as np

from feedline.fields.field import Field
from feedline.spec import ValueRange
from feedline.util.rng import Draws

_SEVERAL = (list, tuple, np.ndarray)


class TextField(Field):
    kind = "text"
    is_regular = is_listed = True

    def convert(self, value: Any, layout: str | None = None, span: ValueRange | None = None) -> Any:
        if isinstance(value, _SEVERAL):
            return [self.convert(one) for one in value]
        if isinstance(value, bytes):
            return value.decode(errors="surrogateescape")
        return str(value) if isinstance(value, str) else value

    def drawn(self, column: Any, rng: Draws, errors: dict[int, str]) -> Any:
        """One text for each sample. A sample that has none is added to `errors`."""
        if set(map(type, column)).isdisjoint(_SEVERAL):
            return column
        shares = rng.child("text", self.name).uniform().tolist()
        texts = [
            (own[int(share * len(own))] if len(own) else None) if type(own) in _SEVERAL else own
            for own, share in zip(column, shares, strict=True)
        ]
        for row in [row for row, text in enumerate(texts) if text is None]:
            errors.setdefault(row, f"it has no {self.name}")
            texts[row] = ""
        return texts


def is_text(name: str, value: Any) -> bool:
    """For a field without a kind. A list of `str` may be tags, unless it is called "text"."""
    if name == TextField.kind and isinstance(value, list | tuple):
        return all(isinstance(one, str) for one in value)
    return isinstance(value, str)


def caption_in(file: bytes | memoryview) -> str:
    """The same text whichever editor saved it. Raises UnicodeDecodeError unless it is UTF-8."""
    return str(file, "utf-8").removeprefix("\ufeff").replace("\r\n", "\n").strip()
