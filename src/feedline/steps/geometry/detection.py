"""The random windows of SSD, DETR and large-scale jitter."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from feedline.codecs import DEFAULT_MAX_PIXELS
from feedline.ops.geometry import Crop
from feedline.ops.op import WINDOW, Op, Refuse, Sizes
from feedline.spec import Spec
from feedline.steps.options import (
    NO_FILL,
    Border,
    Filling,
    Side,
    Size,
)
from feedline.steps.step import Check, Params, Probability, Step, with_size
from feedline.util.arguments import interval, number, numbers, whole
from feedline.util.rng import Draws, Floats, Ints

# With the option not to crop, which is usual, one sample in five million needs more.
_MOST_ROUNDS = 100


@dataclass(frozen=True)
class FixedSizeCrop(Step):
    """Keep a window at a uniformly drawn place. A side that is too short is padded at its end."""

    size: Size
    fill: Filling = NO_FILL
    padding_mode: Border = "constant"

    def output(self, spec: Spec) -> Spec:
        self.fill.check(spec)
        return with_size(spec, *self.size)

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        spare = np.maximum(np.array(sizes[:2]) - np.reshape(self.size, (2, 1)), 0)
        top, left = rng.below(spare + 1, count=2)
        return {"top": top, "left": left}

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        height, width = self.size
        return [Crop(params["top"], params["left"], height, width, self.padding_mode, *self.fill)]


@dataclass(frozen=True)
class RandomSizeCrop(Step):
    """Keep a window whose sides are each drawn from `min_size` to `max_size`, or to the image's."""

    min_size: Side
    max_size: Side

    def __post_init__(self) -> None:
        super().__post_init__()
        interval("(min_size, max_size)", (self.min_size, self.max_size))

    def output(self, spec: Spec) -> Spec:
        return with_size(spec, None, None)

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        sides = np.array(sizes[:2])
        least, most = np.minimum(sides, self.min_size), np.minimum(sides, self.max_size)
        size = least + rng.below(most - least + 1, count=2)
        return dict(zip(WINDOW, [*rng.below(sides - size + 1, count=2), *size], strict=True))

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        return [Crop(**params)]


@dataclass(frozen=True)
class RandomZoomOut(Step):
    """With probability `p`, put the image anywhere in a frame `side_range` times as large."""

    fill: Filling = NO_FILL
    side_range: Annotated[Any, Check(interval, 1, 1e3)] = (1.0, 4.0)
    p: Probability = 0.5

    def output(self, spec: Spec) -> Spec:
        self.fill.check(spec)
        return with_size(spec, None, None)

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        apply, sides = rng.uniform() < self.p, np.array(sizes[:2])
        frame = (sides * rng.uniform(*self.side_range)).astype(np.int64)
        corner = -rng.below(frame - sides, count=2)
        return {"when": apply, **dict(zip(WINDOW, [*corner, *frame], strict=True))}

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        return [
            Refuse(
                "zooming out from its {height}x{width} pixels makes too large an image. "
                "Put a Resize before it.",
                when=params["when"] & (params["height"] * params["width"] > DEFAULT_MAX_PIXELS),
            ),
            Crop(**params, fill=self.fill.image, mask_fill=self.fill.mask),
        ]


@dataclass(frozen=True)
class RandomIoUCrop(Step):
    """SSD's crop: a window that overlaps one of the boxes enough.

    Boxes whose centre is outside it are dropped. An image without boxes stays whole.

    Args:
        min_scale: With `max_scale`, the range of each side's share of the image's.
        min_aspect_ratio: With `max_aspect_ratio`, the range of the window's width over its height.
        sampler_options: The IoU that some box must have with the window is one of these, where 1
            means no crop. By default they are 0, 0.1, 0.3, 0.5, 0.7, 0.9 and 1.
        trials: How many windows are tried before another option is drawn.
    """

    min_scale: Probability = 0.3
    max_scale: Probability = 1.0
    min_aspect_ratio: Annotated[float, Check(number, 0)] = 0.5
    max_aspect_ratio: Annotated[float, Check(number, 0)] = 2.0
    sampler_options: Annotated[Any, Check(numbers, 0)] = None
    trials: Annotated[int, Check(whole, 1, 1000)] = 40

    def __post_init__(self) -> None:
        super().__post_init__()
        interval("(min_scale, max_scale)", (self.min_scale, self.max_scale))
        ratios = (self.min_aspect_ratio, self.max_aspect_ratio)
        interval("(min_aspect_ratio, max_aspect_ratio)", ratios)

    def output(self, spec: Spec) -> Spec:
        return with_size(spec, None, None)

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        options = np.array(self.sampler_options or (0, 0.1, 0.3, 0.5, 0.7, 0.9, 1))
        sides = np.array(sizes[:2])
        window, cropped = np.concatenate([0 * sides, sides]), np.zeros(len(rng), bool)
        boxes = np.zeros((len(rng), 0, 4)) if sizes.boxes is None else sizes.boxes
        rows = np.flatnonzero(~np.isnan(boxes[..., 0]).all(1))
        for turn in range(_MOST_ROUNDS):
            least = options[rng.child("option", turn).take(rows).below(len(options))]
            rows, least = rows[least < 1], least[least < 1]
            if not len(rows):
                break
            tries, fits = self._attempts(rng.child("window", turn).take(rows), sides[:, rows])
            fits &= _overlaps(tries, boxes[rows] * np.tile(sides[:, rows].T, 2)[:, None], least)
            found = fits.any(0)
            window[:, rows[found]] = tries[:, fits.argmax(0)[found], found]
            cropped[rows[found]], rows = True, rows[~found]
        return {"when": cropped, **dict(zip(WINDOW, window, strict=True))}

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        return [Crop(**params, by_centre=True)]

    def _attempts(self, rng: Draws, sides: Ints) -> tuple[Floats, Any]:
        """Windows as [top left height width, trials, samples], and which have a ratio in range."""
        units = rng.uniform(count=4 * self.trials).reshape(4, self.trials, -1)
        shares = self.min_scale + (self.max_scale - self.min_scale) * units[:2]
        height, width = size = np.floor(sides[:, None] * shares)
        fits = (width >= self.min_aspect_ratio * height) & (width <= self.max_aspect_ratio * height)
        return np.concatenate([np.floor((sides[:, None] - size) * units[2:]), size]), fits


def _overlaps(windows: Floats, boxes: Floats, least: Floats) -> Any:
    """[trials, samples]: whether some box has its centre inside, and an IoU of at least `least`."""
    owners, places = np.nonzero(~np.isnan(boxes[..., 0]))
    low, high = np.split(boxes[owners, places].T[:, None], 2)
    start, size = windows[:2, :, owners], windows[2:, :, owners]
    centre, end = (low + high) / 2, start + size
    inside = ((start < centre) & (centre < end)).all(0)
    shared = (np.minimum(end, high) - np.maximum(start, low)).prod(0)
    enough = shared >= least[owners] * (size.prod(0) + (high - low).prod(0) - shared)
    return np.logical_or.reduceat(
        inside & enough, np.searchsorted(owners, np.arange(len(boxes))), 1
    )
