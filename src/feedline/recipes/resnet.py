"""The inputs of the official TensorFlow ResNet, for CIFAR-10 and for ImageNet."""

from typing import Any

from feedline.pipeline import Pipeline
from feedline.recipes.parts import shorter_side, to_dtype
from feedline.steps.batch.one_hot import OneHot
from feedline.steps.colour.standardize import Standardize, SubtractMean
from feedline.steps.decode import Decode
from feedline.steps.geometry.crop import CenterCrop, RandomCrop
from feedline.steps.geometry.distorted_crop import RandomDistortedCrop
from feedline.steps.geometry.flip import RandomHorizontalFlip
from feedline.steps.geometry.resize import Resize
from feedline.steps.options import side

_CHANNEL_MEANS = (123.68, 116.78, 103.94)


def cifar10(
    train: bool = True, *, dtype: Any = "float32", one_hot: bool = False, exif: bool | str = "auto"
) -> Pipeline:
    """Per-image standardisation; for training, after padding by 4, a 32x32 crop and a flip."""
    augment = [RandomCrop(32, padding=4), RandomHorizontalFlip()] if train else []
    labels = [OneHot(10)] if one_hot else []
    return Pipeline(Decode(exif=exif), augment, Standardize(), to_dtype(dtype), labels)


def resnet(
    train: bool = True,
    size: int = 224,
    *,
    resize_size: int | None = None,
    dtype: Any = "float32",
    one_hot: bool | int = False,
    exif: bool | str = "auto",
) -> Pipeline:
    """A box-guided crop and a flip, or a centre crop; then the channel means come off 0..255.

    `resize_size` is the shorter side before the centre crop: 256 for a `size` of 224, and in that
    proportion for others. `one_hot` is True for 1,000 classes, or their number.
    """
    size = side("size", size)
    if train:
        resize = Resize((size, size), convention="tf1")
        geometry = [RandomDistortedCrop(), RandomHorizontalFlip(), resize]
    else:
        shorter = shorter_side(size, resize_size)
        geometry = [Resize(shorter, convention="tf1"), CenterCrop(size, rounding="down")]
    labels = [OneHot(1000 if one_hot is True else one_hot)] if one_hot else []
    return Pipeline(
        Decode(exif=exif), geometry, SubtractMean(_CHANNEL_MEANS), to_dtype(dtype), labels
    )
