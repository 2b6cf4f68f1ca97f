"""torchvision's ImageNet pipelines."""

from typing import Any

from feedline.pipeline import Pipeline
from feedline.steps.colour.values import IMAGENET_MEAN, IMAGENET_STD, Normalize
from feedline.steps.decode import Decode
from feedline.steps.geometry.crop import CenterCrop
from feedline.steps.geometry.flip import RandomHorizontalFlip
from feedline.steps.geometry.random_window import RandomResizedCrop
from feedline.steps.geometry.resize import Resize
from feedline.steps.options import side


def imagenet(
    train: bool = True,
    size: int = 224,
    *,
    resize_size: int | None = None,
    interpolation: Any = "bilinear",
    exif: bool | str = "auto",
    draft: bool = False,
) -> Pipeline:
    """A random resized crop and a flip for training; a resize and a centre crop for evaluation.

    `resize_size` is the shorter side before the centre crop: 256 for a `size` of 224, and in that
    proportion for others.
    """
    if train:
        geometry = [RandomResizedCrop(size, interpolation=interpolation), RandomHorizontalFlip()]
    else:
        shorter = shorter_side(size, resize_size)
        geometry = [Resize(shorter, interpolation), CenterCrop(size)]
    return Pipeline(
        Decode(exif=exif, draft=draft), geometry, Normalize(IMAGENET_MEAN, IMAGENET_STD)
    )


def shorter_side(size: int, resize_size: int | None) -> int:
    """Before a centre crop: unless it is given, 256 for a `size` of 224, and in that proportion."""
    return round(side("size", size) * 256 / 224) if resize_size is None else resize_size
