"""An array in a file, and what its name says about it."""

import io
import math
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from feedline.data.stored_array import mapped
from feedline.errors import FormatError
from feedline.formats.discovery.splits import split_word
from feedline.io import fs
from feedline.io.cache.copies import copy_folder, made_once, require_space
from feedline.util.digest import digest

#: An array may take this much when unpacked, or this many times the size of its file.
MAX_UNPACKED_BYTES, MAX_RATIO = 1 << 30, 200
#: A smaller array is unpacked into memory, and needs no cache folder.
_LEAST_COPIED = 4 << 20

#: The words that say what an array is. Where a name has several, the first role here wins.
_ROLES = {
    "names": "names filenames filename files paths ids id index indices classes categories",
    "mask": "mask masks seg segs segmentation segmentations",
    "label": "y label labels lbl lbls target targets ans class cls category",
    "image": "x image images img imgs pixels data features inputs input",
}
_ROLE_OF = {word: role for role, words in _ROLES.items() for word in words.split()}
_FILLER = {"arr", "array", "set", "split", "batch", "part", "shard", "fine", "list"}
_FURTHER_SPLITS = {"extra", "unlabeled", "unlabelled"}


@dataclass(frozen=True, eq=False)
class Named:
    file: str
    #: Empty where the file is one array.
    key: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    #: Gives a mapped array or an h5py.Dataset. It can be pickled.
    opener: Callable[[], Any]
    #: Whether MATLAB wrote it, where the samples usually run along the last axis.
    is_matlab: bool = False
    is_pickled: bool = False

    def __str__(self) -> str:
        return f"{self.title!r} ({self.dtype.name}{list(self.shape)})"

    @property
    def title(self) -> str:
        return self.key or stem_of(self.file)

    @property
    def place(self) -> str:
        return f"{self.file}, array {self.key!r}" if self.key else self.file

    @cached_property
    def role(self) -> str | None:
        """From its key. A file's name speaks only for an array that has no name of its own."""
        is_unnamed = self.key in ("", "arr_0")
        roles = {
            _ROLE_OF.get(word) for word in words(stem_of(self.file) if is_unnamed else self.key)
        }
        return next((role for role in _ROLES if role in roles), None)

    @cached_property
    def split(self) -> str | None:
        return split_of(self.key) or split_of(stem_of(self.file))

    @cached_property
    def context(self) -> frozenset[str]:
        """The words that it shares with the other arrays about the same samples."""
        return context_of(f"{stem_of(self.file)} {self.key.replace('arr_0', '')}")

    def answers_to(self, name: str) -> bool:
        """Its whole name will do, and so will that name without the split."""
        own = [word for word in words(self.title) if not split_of(word)]
        return name in (self.title, os.path.basename(self.file)) or words(name) == own

    def load(self) -> NDArray[Any]:
        """All of it, in memory."""
        require_plausible(self.file, self.key, self.shape, self.dtype)
        try:
            return np.array(self.opener()[()])
        except OSError as error:
            if error.errno:
                raise
            raise damaged(self.file, error) from None


def stem_of(file: str) -> str:
    return os.path.splitext(os.path.basename(file).removesuffix(".gz"))[0]


def words(name: str) -> list[str]:
    """ "Xtrain", "trainX" and "train_x" each have two."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return re.findall(r"[a-z]+|\d+", re.sub(r"(?<![a-z])([xy])(?=train|test|val)", r"\1 ", name))


def split_of(name: str) -> str | None:
    found = words(name)
    return split_word(" ".join(found)) or next((w for w in found if w in _FURTHER_SPLITS), None)


def context_of(name: str) -> frozenset[str]:
    plain = (word for word in words(name) if word not in _ROLE_OF and word not in _FILLER)
    return frozenset(word for word in plain if not split_of(word))


def damaged(file: str, cause: object) -> FormatError:
    return FormatError(f"{file} is damaged or cut short ({cause}). Download or write it again.")


def unread_labels(file: str, key: str, shape: tuple[int, ...]) -> list[Named]:
    """For one of MATLAB's cells, texts or structs. Left out, labels would be lost unnoticed."""
    array = Named(file, key, shape, np.dtype(object), partial(_refuse_labels, file, key), True)
    return [array] if array.role == "label" else []


def _refuse_labels(file: str, key: str) -> None:
    raise FormatError(
        f"{file}: the labels in {key!r} are text, cells or a struct, and feedline reads only "
        "MATLAB's arrays of numbers. Load the file yourself and use from_arrays, or pass "
        "label=False."
    )


def require_plausible(file: str, key: str, shape: Iterable[int], dtype: np.dtype[Any]) -> int:
    """The size of an array that is to be unpacked."""
    size = math.prod(shape) * dtype.itemsize
    if size > max(MAX_UNPACKED_BYTES, MAX_RATIO * fs.size(file)):
        raise FormatError(
            f"{file}: {key!r} would inflate to {size:,} bytes. The limit is {MAX_UNPACKED_BYTES:,} "
            f"bytes or {MAX_RATIO} times the size of the file. If the array really is that large, "
            "save it without compression."
        )
    return size


def unpacked(
    file: str, key: str, shape: Any, dtype: np.dtype[Any], order: str, pieces: Iterable[bytes]
) -> NDArray[Any]:
    """A compressed array, which is unpacked into the cache folder once, and mapped from there."""
    size = require_plausible(file, key, shape, dtype)

    def write(copy: IO[bytes]) -> None:
        for piece in pieces:
            if copy.tell() + len(piece) > size:
                raise damaged(file, f"{key!r} inflates to more than the {size:,} bytes it states")
            copy.write(piece)
        if copy.tell() < size:
            raise damaged(file, f"{key!r} has {copy.tell():,} of its {size:,} bytes")

    def write_if_room(copy: IO[bytes]) -> None:
        require_space(size, file)
        write(copy)

    if size < _LEAST_COPIED:
        write(memory := io.BytesIO())
        return np.ndarray(shape, dtype, memory.getvalue(), order=order)  # type: ignore[arg-type]
    copy = made_once(file, copy_folder(file) / digest(key), write_if_room)
    return mapped(copy, 0, shape, dtype, order=order)
