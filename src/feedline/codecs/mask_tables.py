"""Tables that turn a mask's colours or ids into class numbers.

A dataset appends its table to each mask file that it reads. Decoders ignore what follows a file's
end, so the mask stays small on its way through caches and stores, and a worker converts it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.errors import ImageError

_MARK = b"feedline mask table"
_REFUSED = np.iinfo(np.int32).min


@dataclass(frozen=True)
class MaskTable:
    #: The class of each id, or of each colour as 0xRRGGBB.
    classes: Mapping[int, int]
    is_colour: bool
    #: The class of any other value. With None, such a mask is a bad sample.
    other: int | None

    def trailer(self) -> bytes:
        other = _REFUSED if self.other is None else self.other
        rows = [*sorted(self.classes.items()), (self.is_colour, other)]
        return np.array(rows, "<i4").tobytes() + len(rows).to_bytes(4, "little") + _MARK

    @classmethod
    def after(cls, data: bytes) -> "MaskTable | None":
        """The table at the end of a file, if there is one."""
        if not data.endswith(_MARK):
            return None
        end = len(data) - len(_MARK) - 4
        start = end - 8 * int.from_bytes(data[end : end + 4], "little")
        *rows, (is_colour, other) = np.frombuffer(data[start:end], "<i4").reshape(-1, 2).tolist()
        return cls(dict(rows), bool(is_colour), None if other == _REFUSED else other)

    def apply(self, values: NDArray[Any]) -> NDArray[Any]:
        """[H, W] from ids of that shape, or from colours as [H, W, 3]."""
        keys = values.astype(np.int32)
        if self.is_colour:
            keys = keys[..., 0] << 16 | keys[..., 1] << 8 | keys[..., 2]
        # Masks are mostly flat, so each run of equal pixels is looked up once.
        flat = keys.reshape(-1)
        starts = np.flatnonzero(np.append(True, flat[1:] != flat[:-1]))
        distinct, which = np.unique(flat[starts], return_inverse=True)
        if self.other is None and (unknown := set(distinct.tolist()) - self.classes.keys()):
            raise ImageError(
                f"it has the colour {tuple(min(unknown).to_bytes(3))}, which the palette lacks. "
                "Add it to palette=, or give such pixels a class with other_pixels=255"
            )
        found = np.array([self.classes.get(key, self.other) for key in distinct.tolist()], np.int32)
        numbers = found.astype(np.uint8) if found.min() >= 0 and found.max() < 256 else found
        return np.repeat(numbers[which], np.diff(starts, append=len(flat))).reshape(keys.shape)
