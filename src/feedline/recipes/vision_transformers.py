"""DeiT's pipeline, with the settings that it gives timm."""

from feedline.pipeline import Pipeline
from feedline.recipes.classification import imagenet
from feedline.steps.batch.mix import CutMix, MixUp
from feedline.steps.batch.one_hot import OneHot
from feedline.steps.choice import RandomChoice
from feedline.steps.colour.filters import RandomErasing
from feedline.steps.colour.values import IMAGENET_MEAN, IMAGENET_STD, Normalize
from feedline.steps.decode import Decode
from feedline.steps.geometry.flip import RandomHorizontalFlip
from feedline.steps.geometry.random_window import RandomResizedCrop
from feedline.steps.policies.torchvision import RandAugment


def deit(
    train: bool = True,
    size: int = 224,
    *,
    num_classes: int | None = None,
    rand_augment: str = "rand-m9-mstd0.5-inc1",
    erasing: float = 0.25,
    mixup: float = 0.8,
    cutmix: float = 1.0,
    label_smoothing: float = 0.1,
    exif: bool | str = "auto",
    draft: bool = False,
) -> Pipeline:
    """A bicubic crop, a flip, RandAugment, erasing with noise, and MixUp or CutMix on each batch.

    Training labels are smoothed rows of `num_classes`, by default as many as the data names.
    `mixup` and `cutmix` are their alphas, of which 0 leaves one out. With those and
    `label_smoothing` all 0, labels stay as they are. Evaluation is a bicubic `imagenet`.
    """
    if not train:
        return imagenet(
            False,
            size,
            resize_size=int(size / 0.875),
            interpolation="bicubic",
            exif=exif,
            draft=draft,
        )
    mixes = [
        mix(alpha, num_classes, label_smoothing=label_smoothing)
        for mix, alpha in ((MixUp, mixup), (CutMix, cutmix))
        if alpha
    ]
    smoothing = [OneHot(num_classes, label_smoothing)] if label_smoothing else []
    mean_colour = tuple(round(255 * mean) for mean in IMAGENET_MEAN)
    return Pipeline(
        Decode(exif=exif, draft=draft),
        RandomResizedCrop(size, interpolation="bicubic"),
        RandomHorizontalFlip(),
        RandAugment(rand_augment, interpolation="bicubic", fill=mean_colour),
        Normalize(IMAGENET_MEAN, IMAGENET_STD),
        RandomErasing(erasing, (0.02, 1 / 3), (0.3, 1 / 0.3), "random"),
        RandomChoice(mixes) if len(mixes) == 2 else mixes or smoothing,
    )
