"""Detection and segmentation: torchvision's presets, DETR's and YOLO's."""

from typing import Any

from feedline.pipeline import Pipeline
from feedline.steps.batch.collate import AsLists, PadToLargest
from feedline.steps.boxes import ConvertBoundingBoxFormat, RecordGeometry, SanitizeBoundingBoxes
from feedline.steps.choice import RandomApply
from feedline.steps.colour.detection import RandomHSV, RandomPhotometricDistort
from feedline.steps.colour.values import IMAGENET_MEAN, IMAGENET_STD, Normalize, Rescale
from feedline.steps.decode import Decode
from feedline.steps.geometry.detection import (
    FixedSizeCrop,
    RandomIoUCrop,
    RandomSizeCrop,
    RandomZoomOut,
)
from feedline.steps.geometry.fit import Letterbox
from feedline.steps.geometry.flip import RandomHorizontalFlip
from feedline.steps.geometry.mosaic import Mosaic
from feedline.steps.geometry.random_resize import RandomResize, RandomShortestSize, ScaleJitter
from feedline.steps.geometry.resize import Resize
from feedline.steps.geometry.warp import RandomAffine
from feedline.steps.options import side
from feedline.steps.step import Step
from feedline.util.arguments import probability

_SHORTER_SIDES = tuple(range(480, 801, 32))
_MEAN_COLOUR = (123, 117, 104)


def detr(
    train: bool = True,
    size: int = 800,
    *,
    max_size: int | None = None,
    exif: bool | str = "auto",
    draft: bool = False,
) -> Pipeline:
    """DETR's: normalised and padded, with the geometry recorded and normalised cxcywh boxes.

    Evaluation resizes the shorter side to `size`, or less if the longer passes `max_size`, exactly
    as the model's processor in transformers does. Training flips, crops half of the images, and
    draws a shorter side from 480 to 800. Another `size` scales all these numbers, and the default
    `max_size` of 1333.
    """

    def scaled(*sides: int) -> list[int]:
        return [max(round(one * side("size", size) / 800), 1) for one in sides]

    longest = scaled(1333)[0] if max_size is None else max_size
    geometry: list[Step] = [Resize(size, max_size=longest, convention="transformers")]
    if train:
        smaller = RandomShortestSize(scaled(400, 500, 600), convention="transformers")
        geometry = [
            RandomHorizontalFlip(),
            RandomApply([smaller, RandomSizeCrop(*scaled(384, 600))]),
            RandomShortestSize(scaled(*_SHORTER_SIDES), longest, convention="transformers"),
            SanitizeBoundingBoxes(0, 0),
        ]
    return Pipeline(
        Decode(exif=exif, draft=draft),
        geometry,
        RecordGeometry(),
        ConvertBoundingBoxFormat("cxcywh", normalized=True),
        Normalize(IMAGENET_MEAN, IMAGENET_STD),
        PadToLargest(),
    )


def multiscale(
    min_size: Any = _SHORTER_SIDES,
    max_size: int = 1333,
    *,
    multiple: int = 1,
    as_lists: bool = False,
    exif: bool | str = "auto",
    draft: bool = False,
) -> Pipeline:
    """torchvision's: a shorter side drawn from `min_size`, and a flip. Boxes are xyxy in pixels.

    Images are normalised, and padded to the batch's largest size, rounded up to a `multiple`. With
    `as_lists` they are on 0..1 and in lists instead, as torchvision's detectors take them.
    """
    geometry = [RandomShortestSize(min_size, max_size), RandomHorizontalFlip()]
    padding = [] if as_lists else [PadToLargest(multiple)]
    return Pipeline(Decode(exif=exif, draft=draft), geometry, _ending(as_lists), padding)


def large_scale_jitter(
    size: int = 1024,
    *,
    scale_range: tuple[float, float] = (0.1, 2.0),
    as_lists: bool = False,
    exif: bool | str = "auto",
    draft: bool = False,
) -> Pipeline:
    """torchvision's: a strong change of scale, a crop or padding to a square, and a flip.

    Images are normalised, and boxes are xyxy in pixels. `as_lists` is as in `multiscale`.
    """
    geometry = [ScaleJitter(side("size", size), scale_range), FixedSizeCrop(size, _MEAN_COLOUR)]
    return Pipeline(
        Decode(exif=exif, draft=draft), geometry, RandomHorizontalFlip(), _ending(as_lists)
    )


def ssd(size: int = 300, *, as_lists: bool = False, exif: bool | str = "auto") -> Pipeline:
    """torchvision's: colour changes, a zoom out, an IoU crop and a flip, stretched to a square.

    Images are normalised, and boxes are xyxy in pixels. `as_lists` is as in `multiscale`.
    """
    return Pipeline(
        Decode(exif=exif),
        RandomPhotometricDistort(),
        RandomZoomOut(_MEAN_COLOUR),
        RandomIoUCrop(),
        Resize((size, size)),
        RandomHorizontalFlip(),
        _ending(as_lists),
    )


def _ending(as_lists: bool) -> list[Step]:
    values = [Rescale(), AsLists()] if as_lists else [Normalize(IMAGENET_MEAN, IMAGENET_STD)]
    return [SanitizeBoundingBoxes(), ConvertBoundingBoxFormat("xyxy"), *values]


def yolo(
    train: bool = True,
    size: int = 640,
    *,
    mosaic: float = 1.0,
    mosaic_until: int | None = None,
    flip: float = 0.5,
    exif: bool | str = "auto",
    draft: bool = False,
) -> Pipeline:
    """ultralytics' default sample: uint8 squares, with normalised cxcywh boxes.

    Training is a mosaic, a change of scale and place, HSV changes and a flip. Evaluation is a
    letterbox, with the geometry recorded.

    Args:
        mosaic: The probability of a mosaic.
        mosaic_until: The first epoch without mosaics, counted from 0. ultralytics leaves them out
            of the last ten.
        flip: The probability of a flip.
    """
    steps: list[Step] = [Letterbox(side("size", size)), RecordGeometry()]
    if train:
        steps = [
            Mosaic(size, probability("mosaic", mosaic), until_epoch=mosaic_until, antialias=False),
            RandomAffine(0, (0.1, 0.1), (0.5, 1.5), None, "bilinear", 114, size=size),
            SanitizeBoundingBoxes(2, min_visibility=0.1, max_aspect=100),
            RandomHSV(),
            RandomHorizontalFlip(probability("flip", flip)),
        ]
    return Pipeline(
        Decode(exif=exif, draft=draft), steps, ConvertBoundingBoxFormat("cxcywh", normalized=True)
    )


def segmentation(
    train: bool = True,
    size: int = 512,
    *,
    base_size: int | None = None,
    ignore_index: int = 255,
    exif: bool | str = "auto",
    draft: bool = False,
) -> Pipeline:
    """torchvision's semantic segmentation. Where a mask is padded, it holds `ignore_index`.

    Training resizes the shorter side to between half and twice `base_size`, which is `size` by
    default. It then flips, and crops or pads to a square of `size`. Evaluation resizes the shorter
    side to `base_size`, and pads each batch to its largest image.
    """
    base = side("size", size) if base_size is None else side("base_size", base_size)
    fill, normalize = {"mask": ignore_index}, Normalize(IMAGENET_MEAN, IMAGENET_STD)
    if not train:
        return Pipeline(
            Decode(exif=exif, draft=draft), Resize(base), normalize, PadToLargest(fill=fill)
        )
    resize = RandomResize(max(base // 2, 1), 2 * base + 1)
    geometry = [resize, RandomHorizontalFlip(), FixedSizeCrop(size, fill)]
    return Pipeline(Decode(exif=exif, draft=draft), geometry, normalize)
