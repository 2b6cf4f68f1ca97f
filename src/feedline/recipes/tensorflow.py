"""The pipelines of TensorFlow's ResNet and Inception, of Saccader, and of the PRESTO profiler."""

from typing import Any

from feedline.errors import ArgumentError
from feedline.pipeline import Pipeline
from feedline.recipes.classification import shorter_side
from feedline.spec import FLOAT_DTYPES, dtype_name
from feedline.steps.batch.one_hot import OneHot
from feedline.steps.colour.distortion import ColorDistortion
from feedline.steps.colour.values import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    Normalize,
    Rescale,
    Standardize,
    SubtractMean,
    ToDtype,
)
from feedline.steps.decode import Decode
from feedline.steps.geometry.crop import CenterCrop, CenterFraction, RandomCrop
from feedline.steps.geometry.flip import RandomHorizontalFlip
from feedline.steps.geometry.random_window import RandomDistortedCrop
from feedline.steps.geometry.resize import Resize
from feedline.steps.options import height_and_width, side
from feedline.steps.step import Step
from feedline.util.arguments import one_of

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
    draft: bool = False,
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
        Decode(exif=exif, draft=draft),
        geometry,
        SubtractMean(_CHANNEL_MEANS),
        to_dtype(dtype),
        labels,
    )


def to_dtype(dtype: Any) -> list[Step]:
    """What turns a recipe's float32 into `dtype`."""
    name = one_of("dtype", dtype_name(dtype), FLOAT_DTYPES)
    return [] if name == "float32" else [ToDtype(name)]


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
    draft: bool = False,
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
    return Pipeline(Decode(exif=exif, draft=draft), steps, _finish(size, normalize))


def inception_voc(
    size: Any = 300,
    *,
    normalize: str | None = "centred",
    exif: bool | str = "auto",
    draft: bool = False,
) -> Pipeline:
    """The VOC variants, which only resize and normalise. Boxes and masks follow the image."""
    return inception(False, size, augment=False, normalize=normalize, exif=exif, draft=draft)


def _finish(size: Any, normalize: str | None) -> list[Step]:
    ends = _RANGES[one_of("normalize", normalize, _RANGES)]
    rescale: list[Step] = [Rescale(*ends)] if ends else []
    if size is None:
        return rescale or [ToDtype("float32")]
    return [Resize(height_and_width("size", size), convention="tf1"), *rescale]


def saccader(
    train: bool = True,
    size: int = 224,
    *,
    crop: bool = True,
    exif: bool | str = "auto",
    draft: bool = False,
) -> Pipeline:
    """A random or centred crop, an unclipped legacy bicubic resize and ImageNet's normalisation.

    Evaluation leaves out a margin of `size // 10` pixels, or none with `crop=False`. For the
    background class and padded batches, use `data.with_label_offset(1)` and `last="pad"`.
    """
    size = side("size", size)
    resize = Resize((size, size), "bicubic", convention="tf1")
    if train:
        window = RandomDistortedCrop((0.08, 1.0), (3 / 4, 4 / 3), use_boxes=False)
        geometry = [window, resize, RandomHorizontalFlip()]
    else:
        margin = size // 10 if crop else 0
        geometry = [CenterFraction(size / (size + margin), square=True), resize]
    return Pipeline(
        Decode(exif=exif, draft=draft), geometry, Normalize(IMAGENET_MEAN, IMAGENET_STD)
    )


def presto(
    size: int = 224, *, resize_size: int = 256, exif: bool | str = "auto", draft: bool = False
) -> Pipeline:
    """Decode, shorter side to `resize_size` as uint8, values to -1..1, and a random crop."""
    # TensorFlow's rule makes some shorter sides one pixel less than asked.
    if side("resize_size", resize_size) <= side("size", size):
        raise ArgumentError(f"resize_size must be above size, not {resize_size} for {size}")
    resize = Resize(resize_size, convention="tf", dtype="uint8")
    return Pipeline(Decode(exif=exif, draft=draft), resize, Rescale(-1, 1), RandomCrop(size))
