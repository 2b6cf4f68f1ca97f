"""The ImageNet input of the Saccader attention model."""

from feedline.pipeline import Pipeline
from feedline.steps.colour.values import IMAGENET_MEAN, IMAGENET_STD, Normalize
from feedline.steps.decode import Decode
from feedline.steps.geometry.crop import CenterFraction
from feedline.steps.geometry.distorted_crop import RandomDistortedCrop
from feedline.steps.geometry.flip import RandomHorizontalFlip
from feedline.steps.geometry.resize import Resize
from feedline.steps.options import side


def saccader(
    train: bool = True, size: int = 224, *, crop: bool = True, exif: bool | str = "auto"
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
    return Pipeline(Decode(exif=exif), geometry, Normalize(IMAGENET_MEAN, IMAGENET_STD))
