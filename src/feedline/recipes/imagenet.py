"""torchvision's ImageNet classification pipelines."""

from typing import Any

from feedline.pipeline import Pipeline
from feedline.recipes.parts import shorter_side
from feedline.steps.colour.values import IMAGENET_MEAN, IMAGENET_STD, Normalize
from feedline.steps.decode import Decode
from feedline.steps.geometry.crop import CenterCrop
from feedline.steps.geometry.flip import RandomHorizontalFlip
from feedline.steps.geometry.resize import Resize
from feedline.steps.geometry.resized_crop import RandomResizedCrop


def imagenet(
    train: bool = True,
    size: int = 224,
    *,
    resize_size: int | None = None,
    interpolation: Any = "bilinear",
    exif: bool | str = "auto",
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
    return Pipeline(Decode(exif=exif), geometry, Normalize(IMAGENET_MEAN, IMAGENET_STD))
