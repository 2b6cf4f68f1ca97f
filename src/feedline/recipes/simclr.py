"""SimCLR's views, as they are commonly written with torchvision."""

from feedline.pipeline import Pipeline
from feedline.recipes.imagenet import imagenet
from feedline.steps.choice import RandomApply
from feedline.steps.colour.adjust import ColorJitter, RandomGrayscale
from feedline.steps.colour.blur import GaussianBlur
from feedline.steps.colour.values import IMAGENET_MEAN, IMAGENET_STD, Normalize
from feedline.steps.decode import Decode
from feedline.steps.geometry.flip import RandomHorizontalFlip
from feedline.steps.geometry.resized_crop import RandomResizedCrop
from feedline.steps.options import side
from feedline.steps.views import Views
from feedline.util.arguments import number, probability


def simclr(
    train: bool = True,
    size: int = 224,
    views: int = 2,
    *,
    strength: float = 1.0,
    blur: float = 0.5,
    exif: bool | str = "auto",
) -> Pipeline:
    """A list of views, each cropped, flipped, jittered, greyed and blurred on its own.

    `strength` scales the colour jitter, and `blur` is the probability of a blur over a tenth of
    the side; the paper uses 0.5 and 0 on CIFAR-10. Evaluation is one centre crop, as in `imagenet`.
    """
    if not train:
        return imagenet(False, size, exif=exif)
    spread = 0.8 * number("strength", strength, 0, 2.5)
    view = [
        RandomResizedCrop(size),
        RandomHorizontalFlip(),
        RandomApply([ColorJitter(spread, spread, spread, spread / 4)], 0.8),
        RandomGrayscale(0.2),
        RandomApply([GaussianBlur(side("size", size) // 10 | 1)], probability("blur", blur)),
    ]
    return Pipeline(Decode(exif=exif), Views(views, view), Normalize(IMAGENET_MEAN, IMAGENET_STD))
