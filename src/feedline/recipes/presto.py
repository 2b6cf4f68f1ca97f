"""The ImageNet pipeline that the PRESTO profiler studies."""

from feedline.errors import ArgumentError
from feedline.pipeline import Pipeline
from feedline.steps.colour.values import Rescale
from feedline.steps.decode import Decode
from feedline.steps.geometry.crop import RandomCrop
from feedline.steps.geometry.resize import Resize
from feedline.steps.options import side


def presto(size: int = 224, *, resize_size: int = 256, exif: bool | str = "auto") -> Pipeline:
    """Decode, shorter side to `resize_size` as uint8, values to -1..1, and a random crop."""
    # TensorFlow's rule makes some shorter sides one pixel less than asked.
    if side("resize_size", resize_size) <= side("size", size):
        raise ArgumentError(f"resize_size must be above size, not {resize_size} for {size}")
    resize = Resize(resize_size, convention="tf", dtype="uint8")
    return Pipeline(Decode(exif=exif), resize, Rescale(-1, 1), RandomCrop(size))
