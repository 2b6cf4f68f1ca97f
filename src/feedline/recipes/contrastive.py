"""Several views of each image: SimCLR, DINO, and Supervised Contrastive Learning."""

from typing import Any

from feedline.errors import ArgumentError
from feedline.pipeline import Pipeline
from feedline.recipes.classification import imagenet
from feedline.recipes.tensorflow import to_dtype
from feedline.steps.choice import RandomApply
from feedline.steps.colour.adjust import ColorJitter, RandomGrayscale, RandomSolarize
from feedline.steps.colour.distortion import ColorDistortion
from feedline.steps.colour.filters import GaussianBlur
from feedline.steps.colour.values import IMAGENET_MEAN, IMAGENET_STD, Normalize, Rescale
from feedline.steps.decode import Decode
from feedline.steps.geometry.crop import CenterCrop, CenterFraction, RequireSize
from feedline.steps.geometry.flip import RandomHorizontalFlip
from feedline.steps.geometry.random_window import RandomDistortedCrop, RandomResizedCrop
from feedline.steps.geometry.resize import Resize
from feedline.steps.geometry.warp import RandomSplineWarp
from feedline.steps.options import side
from feedline.steps.policies.tensorflow import TFAutoAugment, TFRandAugment
from feedline.steps.step import Step
from feedline.steps.views import MAX_VIEWS, Views
from feedline.util.arguments import number, numbers, one_of, probability, several, whole


def simclr(
    train: bool = True,
    size: int = 224,
    views: int = 2,
    *,
    strength: float = 1.0,
    blur: float = 0.5,
    exif: bool | str = "auto",
    draft: bool = False,
) -> Pipeline:
    """A list of views, each cropped, flipped, jittered, greyed and blurred on its own.

    `strength` scales the colour jitter, and `blur` is the probability of a blur over a tenth of
    the side; the paper uses 0.5 and 0 on CIFAR-10. Evaluation is one centre crop, as in `imagenet`.
    """
    if not train:
        return imagenet(False, size, exif=exif, draft=draft)
    spread = 0.8 * number("strength", strength, 0, 2.5)
    view = [
        RandomResizedCrop(size),
        RandomHorizontalFlip(),
        RandomApply([ColorJitter(spread, spread, spread, spread / 4)], 0.8),
        RandomGrayscale(0.2),
        RandomApply([GaussianBlur(side("size", size) // 10 | 1)], probability("blur", blur)),
    ]
    return Pipeline(
        Decode(exif=exif, draft=draft), Views(views, view), Normalize(IMAGENET_MEAN, IMAGENET_STD)
    )


_TYPES = ("simclr", "stacked_randaugment", "randaugment", "autoaugment", "identity")
_STATISTICS = {"cifar10": ((-0.0172, -0.0356, -0.107), (0.4046, 0.3988, 0.402))}


def dino(
    size: int = 224,
    local_size: int = 96,
    local_crops: int = 8,
    *,
    scale: tuple[float, float] = (0.4, 1.0),
    local_scale: tuple[float, float] = (0.05, 0.4),
    exif: bool | str = "auto",
    draft: bool = False,
) -> Pipeline:
    """A list of two large views and `local_crops` small ones, from one decode.

    `scale` and `local_scale` are the ranges of their shares of the area. For DINOv2's crops, pass
    (0.32, 1) and (0.05, 0.32), and a `local_size` of 98 for patches of 14.
    """

    def view(side: int, shares: tuple[float, float], blur: float) -> list[Step]:
        return [
            RandomResizedCrop(side, shares, interpolation="bicubic"),
            RandomHorizontalFlip(),
            RandomApply([ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
            RandomGrayscale(0.2),
            # Pillow's blur has no kernel size. This one reaches three times the largest sigma.
            RandomApply([GaussianBlur(13, padding_mode="edge")], blur),
        ]

    large = [view(size, scale, 1), [*view(size, scale, 0.1), RandomSolarize(128, 0.2)]]
    count = whole("local_crops", local_crops, 0, MAX_VIEWS - 2)
    views = Views([*large, *[view(local_size, local_scale, 0.5)] * count])
    return Pipeline(Decode(exif=exif, draft=draft), views, Normalize(IMAGENET_MEAN, IMAGENET_STD))


def supcon(
    train: bool = True,
    size: int = 224,
    views: int = 2,
    *,
    crop_area_range: tuple[float, float] = (0.08, 1.0),
    augmentation_type: Any = "simclr",
    augmentation_magnitude: float = 0.5,
    use_pytorch_color_jitter: bool = False,
    blur_probability: float = 0.5,
    defer_blurring: bool = True,
    warp_probability: float = 0.0,
    eval_crop_method: Any = "resize_then_crop",
    crop_padding: int = 32,
    image_mean_std: Any = None,
    apply_whitening: bool = True,
    dtype: Any = "float32",
    exif: bool | str = "auto",
    draft: bool = False,
) -> Pipeline:
    """Independent views on -1..1, stacked on the channel axis. The options have SupCon's names.

    In evaluation only the first view is the plain one; the others are augmented as in training.

    Args:
        augmentation_type: "simclr", "stacked_randaugment", "randaugment", "autoaugment" or
            "identity".
        augmentation_magnitude: The jitter's strength, or RandAugment's level from 0 to 10.
            0 switches every type off.
        defer_blurring: Blur after whitening, in training only, whatever the magnitude.
        eval_crop_method: "resize_then_crop", "crop_then_resize", "crop_then_distort" or
            "identity".
        image_mean_std: (mean, std) on the -1..1 scale, or "cifar10", to whiten with.
    """
    size, views = side("size", size), whole("views", views, 1, MAX_VIEWS)
    kind = one_of("augmentation_type", _name(augmentation_type), _TYPES)
    magnitude = number("augmentation_magnitude", augmentation_magnitude)
    warp = _sometimes(RandomSplineWarp(23 * size / 224), "warp_probability", warp_probability)
    gaussian = GaussianBlur(size // 20 * 2 + 1, padding_mode="constant")
    blur = _sometimes(gaussian, "blur_probability", blur_probability)
    if kind not in ("simclr", "stacked_randaugment"):
        warp = blur = []
    augment = [*_augment(kind, magnitude, use_pytorch_color_jitter), *warp] if magnitude > 0 else []
    whiten = _whiten(image_mean_std) if apply_whitening and image_mean_std is not None else []
    if defer_blurring:
        values = whiten + blur if train else whiten
    else:
        values = blur + whiten if magnitude > 0 else whiten

    resize = Resize((size, size), convention="tf1", dtype="uint8")
    crop = RandomDistortedCrop(crop_area_range, use_boxes=False, fallback="square")
    drawn = [crop, resize, RandomHorizontalFlip(), augment, Rescale(-1, 1), values]
    padded = size + whole("crop_padding", crop_padding)
    plain = {
        "resize_then_crop": [
            Resize(padded, convention="tf1", dtype="uint8"),
            CenterCrop(size, rounding="up"),
        ],
        "crop_then_resize": [CenterFraction(size / padded, square=True), resize],
        "crop_then_distort": [CenterFraction(size / padded), resize],
        "identity": [RequireSize(size)],
    }
    method = one_of("eval_crop_method", _name(eval_crop_method), plain)
    first = drawn if train else [plain[method], Rescale(-1, 1), whiten]
    stacked = Views([first, *[drawn] * (views - 1)], stack="channels")
    return Pipeline(Decode(exif=exif, draft=draft), stacked, to_dtype(dtype))


def _name(choice: Any) -> str:
    """From text in any case, or a member of SupCon's enums."""
    return str(getattr(choice, "name", choice)).lower()


def _sometimes(step: Step, name: str, p: float) -> list[Step]:
    return [RandomApply(step, p)] if probability(name, p) else []


def _augment(kind: str, magnitude: float, torch_style: bool) -> list[Step]:
    if kind == "identity":
        return []
    if kind == "autoaugment":
        return [TFAutoAugment()]
    if kind == "randaugment":
        return [TFRandAugment(magnitude=number("augmentation_magnitude", magnitude, 0, 10))]
    number("augmentation_magnitude", magnitude, 0, 2.5 if torch_style else 1.25)
    spread, style = 0.8 * magnitude, "torch" if torch_style else "tf"
    jitter = ColorDistortion(spread, spread, spread, 0.2 * magnitude, style)
    grey = ColorDistortion(saturation=(0, 0), style="torch")
    stacked = [TFRandAugment()] if kind == "stacked_randaugment" else []
    return [RandomApply(jitter, 0.8), *stacked, RandomApply(grey, 0.2)]


def _whiten(statistics: Any) -> list[Step]:
    if isinstance(statistics, str):
        statistics = _STATISTICS[one_of("image_mean_std", statistics, _STATISTICS)]
    if len(pair := several(statistics)) != 2:
        raise ArgumentError(f"image_mean_std must be (mean, std), not {statistics!r}")
    means = [(number("a mean on the -1..1 scale", m, -1, 1) + 1) / 2 for m in several(pair[0])]
    return [Normalize(means, [std / 2 for std in numbers("std", pair[1], 0)])]
