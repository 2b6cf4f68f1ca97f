"""Inception preprocessing, as a TensorFlow 1 model zoo applies it to ImageNet and VOC records."""

from typing import Any

from feedline.pipeline import Pipeline
from feedline.steps.colour.distortion import ColorDistortion
from feedline.steps.colour.values import Rescale, ToDtype
from feedline.steps.decode import Decode
from feedline.steps.geometry.crop import CenterFraction
from feedline.steps.geometry.distorted_crop import RandomDistortedCrop
from feedline.steps.geometry.flip import RandomHorizontalFlip
from feedline.steps.geometry.resize import Resize
from feedline.steps.options import height_and_width
from feedline.steps.step import Step
from feedline.util.arguments import one_of

_RANGES = {"symmetric": (-1, 1), "centred": (-0.5, 0.5), None: None}
_FULL_ORDERS = ("BSHC", "SBCH", "CHBS", "HSCB")


def inception(
    train: bool = True,
    size: Any = 299,
    *,
    augment: bool = True,
    color: str | None = "fast",
    brightness: float = 32 / 255,
    normalize: str | None = "symmetric",
    exif: bool | str = "auto",
) -> Pipeline:
    """A box-guided crop, a flip and colour distortion, or the central 87.5%; then a resize.

    Args:
        size: One number, (height, width), or None to keep each image's own.
        augment: False only resizes and normalises.
        color: "fast" changes brightness and saturation, "full" also hue and contrast.
        brightness: The largest shift, as a share of the way from black to white.
        normalize: "symmetric" gives -1..1, "centred" -0.5..0.5, and None 0..255.
    """
    colours = {
        "fast": ColorDistortion((-brightness, brightness), 0, 0.5, order="BS", clip="end"),
        "full": ColorDistortion(
            (-brightness, brightness), 0.5, 0.5, 0.2, order=_FULL_ORDERS, clip="end"
        ),
        None: (),
    }
    distort = colours[one_of("color", color, colours)]
    steps: list[Any] = [CenterFraction(0.875)] if augment else []
    if augment and train:
        steps = [RandomDistortedCrop(), RandomHorizontalFlip()]
        steps += [ToDtype("float32"), distort] if distort else []
    return Pipeline(Decode(exif=exif), steps, _finish(size, normalize))


def inception_voc(
    size: Any = 300, *, normalize: str | None = "centred", exif: bool | str = "auto"
) -> Pipeline:
    """The VOC variants, which only resize and normalise. Boxes and masks follow the image."""
    return inception(False, size, augment=False, normalize=normalize, exif=exif)


def _finish(size: Any, normalize: str | None) -> list[Step]:
    ends = _RANGES[one_of("normalize", normalize, _RANGES)]
    rescale: list[Step] = [Rescale(*ends)] if ends else []
    if size is None:
        return rescale or [ToDtype("float32")]
    return [Resize(height_and_width("size", size), convention="tf1"), *rescale]
