"""Instance masks: one for each object. They stay polygons or runs until a batch needs them.

A dataset holds a sample's masks as one int32 array of *words*, with its objects end to end. An
object has one or more parts, whose union is its mask. A part is four words (its form, the height
and width of the image that it was drawn on, and a count) and then so many values. A size of 0
stands for that of the sample's image. native/kernels/instances.cpp checks and draws them.
"""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline import _native
from feedline.codecs import DEFAULT_MAX_PIXELS
from feedline.errors import ArgumentError
from feedline.fields.field import ObjectField, Window, moving_zeros_in, same_aspect, tv_type
from feedline.ops.filters import Erase
from feedline.ops.geometry import Crop, Resample
from feedline.ops.objects import Move
from feedline.ops.op import Op
from feedline.spec import ValueRange
from feedline.util.rng import Ints

Words = NDArray[np.int32]

# The forms: x, y, ... in fifths of a pixel, or as the bits of float32 fractions of the image; and
# run lengths that start with zeros, down the columns as in COCO or along the rows.
_POLYGON, _FRACTIONS, _COLUMN_RUNS, _ROW_RUNS = range(4)
#: Added to the form of a part that belongs to the same object as the one before.
_CONTINUES = 4
_HEADER_WORDS = 4
_INT32 = np.iinfo(np.int32)
# Of one sample's masks together, as they are drawn.
_MOST_BYTES = 4 << 30


@dataclass(frozen=True, eq=False)
class Route:
    """The size at which some objects are drawn, and the ops, for one sample, that move them."""

    start: tuple[int, int]
    ops: tuple[Op, ...]
    end: tuple[int, int]

    def then(self, *ops: Op, end: tuple[int, int] | None = None) -> "Route":
        return Route(self.start, (*self.ops, *ops), end or self.end)

    def to_size(self, size: tuple[int, ...]) -> list[Op]:
        """With padding below and to the right."""
        return [*self.ops, *[Crop(0, 0, size[0], size[1])] * (size != self.end)]


@dataclass(frozen=True, eq=False)
class Instance:
    """An object's row in a slice. Padding is 0."""

    words: Words
    #: The size that any of its sample's parts states, or zeros.
    size: tuple[int, int]
    route: Route | None = None


class InstancesField(ObjectField):
    kind = "instances"
    usual_names = ("masks",)
    is_drawn = True

    @classmethod
    def is_carried_by(cls, value: Any) -> bool:
        return tv_type(value) == "Mask" and value.ndim == 3 and not value.is_floating_point()

    @classmethod
    def resembles(cls, name: str, value: Any, image: Any) -> bool:
        is_stack = isinstance(value, np.ndarray) and value.ndim == 3
        return is_stack and name.endswith("masks")

    def convert(self, value: Any, layout: str | None = None, span: ValueRange | None = None) -> Any:
        if isinstance(value, np.ndarray) and value.dtype == np.int32 and value.ndim == 1:
            return value
        try:
            if not isinstance(value, list | tuple):
                return of_bitmaps(np.asarray(value))
            return joined([_of_object(one) for one in value])
        except (TypeError, ValueError) as error:
            raise ArgumentError(
                f"an image's {self.name} must be [K, H, W] of 0 and 1, or a list of COCO "
                f"segmentations: {error}. For a class number in each pixel, pass "
                f'kinds={{"{self.name}": "mask"}}. {self.way_out}'
            ) from None

    def rows(self, value: Any) -> NDArray[Any]:
        words = np.ascontiguousarray(self.convert(value))
        starts, height, width = _native.core.instance_layout(words)
        bounds = itertools.pairwise([*starts, len(words)])
        return np.fromiter((Instance(words[a:b], (height, width)) for a, b in bounds), object)

    def before_resizing(self, value: Any, height: int, width: int) -> Words:
        """Polygons in the pixels of their image must say which size that had."""
        words, start = self.convert(value).copy(), 0
        while start <= len(words) - _HEADER_WORDS:
            if words[start] % _CONTINUES == _POLYGON and not words[start + 1]:
                words[start + 1 : start + 3] = height, width
            start += _HEADER_WORDS + max(int(words[start + 3]), 0)
        return np.asarray(words)

    def stated_sizes(self, padded: NDArray[Any]) -> Ints:
        return np.array([own[0].size if len(own) and own[0] else (0, 0) for own in padded])

    def moved(
        self, padded: NDArray[Any], moves: Sequence[Move], errors: dict[int, str]
    ) -> NDArray[Any]:
        """Adds the ops to each object's route. Masks are drawn later, once the batch is known."""
        ops, moved = moving_zeros_in([move.op for move in moves[1:]]), np.zeros_like(padded)
        starts, ends = (np.column_stack(s[:2]).tolist() for s in (moves[0].before, moves[-1].after))
        for row, objects in enumerate(padded):
            if row in errors or not (one := next(filter(None, objects), None)):
                continue
            first = one.route or _first_route(one.size, tuple(starts[row]))
            if first is None:
                errors[row] = "its {} are {}x{}, but its image is {}x{}".format(
                    self.name, *one.size, *starts[row]
                )
            elif (count := np.count_nonzero(objects)) * math.prod(ends[row]) > _MOST_BYTES:
                errors[row] = (
                    f"its {count:,} {self.name} would take more than {_MOST_BYTES >> 30} GiB. "
                    "Resize the image first"
                )
            else:
                then = functools.partial(_continued, first, _for_row(ops, row), tuple(ends[row]))
                moved[row] = _rerouted(objects, then)
        return moved

    def masked(self, padded: NDArray[Any], window: Window, inside: bool) -> NDArray[Any]:
        def then(route: Route) -> Route:
            top, left, bottom, right = (round(edge) for edge in np.multiply(window, route.end * 2))
            part = top, left, bottom - top, right - left
            if not min(part[2:]):
                return route.then(*[Erase(0, 0, *route.end)] * inside)
            return route.then(
                *[Crop(*part), Crop(-top, -left, *route.end)] if inside else [Erase(*part)]
            )

        return _rerouted(padded.reshape(-1), then).reshape(padded.shape)


def _first_route(stated: tuple[int, int], size: tuple[int, int]) -> Route | None:
    """From the size that masks state to their image's, which may have been shrunk since."""
    if stated in ((0, 0), size):
        return Route(size, (), size)
    if not same_aspect(stated, size) or math.prod(stated) > DEFAULT_MAX_PIXELS:
        return None
    return Route(stated, (Resample(*size, "nearest", False),), size)


def _continued(first: Route, ops: list[Op], end: tuple[int, int], route: Route | None) -> Route:
    return (route or first).then(*ops, end=end)


def _rerouted(objects: NDArray[Any], then: Callable[[Any], Route]) -> NDArray[Any]:
    """Objects that shared a route still do, and so can be drawn together."""
    then = functools.cache(then)
    each = (one and Instance(one.words, one.size, then(one.route)) for one in objects)
    return np.fromiter(each, object, len(objects))


def _for_row(ops: list[Op], row: int) -> list[Op]:
    """Those that apply to one sample of a slice, with its parameters alone."""
    own = []
    for op in ops:
        if op.when[row] if np.ndim(op.when) else op.when:
            arrays = {name: v[row : row + 1] for name, v in vars(op).items() if _has_rows(v)}
            own.append(replace(op, **arrays))
    return own


def _has_rows(parameter: Any) -> bool:
    return isinstance(parameter, np.ndarray) and parameter.ndim > 0


def of_polygons(
    numbers: NDArray[np.float64], lengths: Ints, counts: Ints, sizes: Ints | None
) -> tuple[Ints, Words]:
    """Many objects at once: how many words each has, and all the words.

    Args:
        numbers: x, y, ... of all polygons, end to end.
        lengths: How many numbers each polygon has.
        counts: How many polygons each object has.
        sizes: The height and width of each object's image. None if `numbers` are fractions of it.
    """
    # An object without polygons gets one without points.
    lengths = np.insert(lengths, (counts.cumsum() - counts)[counts == 0], 0)
    counts = np.maximum(counts, 1)
    firsts = counts.cumsum() - counts
    headers = np.zeros((len(lengths), _HEADER_WORDS), np.int32)
    headers[:, 0] = _CONTINUES + (_FRACTIONS if sizes is None else _POLYGON)
    headers[firsts, 0] -= _CONTINUES
    headers[:, 3] = lengths
    with np.errstate(over="ignore"):
        if sizes is None:
            values = numbers.astype(np.float32).view(np.int32)
        else:
            headers[:, 1:3] = np.repeat(sizes, counts, 0).clip(-1, _INT32.max)
            # The core refuses the largest number, which also stands for NaN here.
            values = np.fmin(5 * numbers + 0.5, _INT32.max).clip(_INT32.min).astype(np.int32)
    places = np.repeat(lengths.cumsum() - lengths, _HEADER_WORDS)
    words = np.insert(values, places, headers.reshape(-1))
    return np.add.reduceat(lengths + _HEADER_WORDS, firsts), words


def of_coco(segmentation: Any, height: int = 0, width: int = 0) -> Words:
    """One object's list of polygons, or its RLE in either form. Raises ValueError if broken."""
    try:
        if isinstance(segmentation, Mapping):
            height, width = segmentation["size"]
            words = _part(_COLUMN_RUNS, height, width, _runs(segmentation["counts"]))
        else:
            is_flat = len(segmentation) and np.isscalar(segmentation[0])
            each = [np.ravel(one) for one in ([segmentation] if is_flat else segmentation)]
            numbers = np.concatenate([np.zeros(0), *each], dtype=np.float64)
            lengths = np.array([len(one) for one in each], np.int64)
            size = np.array([[height, width]])
            words = of_polygons(numbers, lengths, np.array([len(each)]), size)[1]
    except (KeyError, TypeError, OverflowError):
        raise ValueError('it is neither lists of x, y, nor an RLE of "size" and "counts"') from None
    _native.core.instance_layout(words)
    return words


def of_bitmaps(masks: NDArray[Any]) -> Words:
    """From [K, H, W], in which all but 0 is a part of the object."""
    if len(np.atleast_1d(masks)) and (masks.ndim != 3 or masks.dtype.kind not in "biuf"):
        raise ValueError(f"these are {masks.dtype}{list(masks.shape)}")
    return joined([_of_bitmap(mask) for mask in masks])


def _of_object(value: Any) -> Words:
    if isinstance(value, Mapping | list | tuple):
        return of_coco(value)
    return of_bitmaps(np.asarray(value)[None])


def _of_bitmap(mask: NDArray[Any]) -> Words:
    pixels = mask.astype(bool, copy=False).reshape(-1)
    changes = np.flatnonzero(pixels[1:] != pixels[:-1]) + 1
    start = [0, 0] if pixels[:1].any() else [0]
    runs = np.diff(np.concatenate([start, changes, [len(pixels)]]))
    return _part(_ROW_RUNS, mask.shape[0], mask.shape[1], runs)


def _runs(counts: Any) -> NDArray[Any]:
    if isinstance(counts, str | bytes):
        text = counts.encode() if isinstance(counts, str) else counts
        return np.frombuffer(_native.core.runs_of_text(text), np.int32)
    return np.asarray(counts, np.int64)


def _part(form: int, height: int, width: int, values: NDArray[Any]) -> Words:
    header = np.array([form, height, width, len(values)], np.int64)
    words: Words = np.concatenate([header, values]).clip(-1, _INT32.max).astype(np.int32)
    return words


def joined(objects: list[Words]) -> Words:
    return np.concatenate([np.zeros(0, np.int32), *objects])
