"""Images with text, and generative models: CLIP, SigLIP, diffusers, DiT and BasicSR."""

from typing import Any

from feedline.errors import ArgumentError
from feedline.pipeline import Pipeline
from feedline.steps.boxes import RecordGeometry
from feedline.steps.colour.values import Normalize, Rescale
from feedline.steps.decode import Decode
from feedline.steps.geometry.crop import CenterCrop, RandomCrop, RequireScale
from feedline.steps.geometry.fit import ResizeToFit
from feedline.steps.geometry.flip import RandomHorizontalFlip, RandomRotate90
from feedline.steps.geometry.random_window import RandomResizedCrop
from feedline.steps.geometry.resize import Resize
from feedline.steps.options import side
from feedline.steps.step import Step
from feedline.util.arguments import whole

CLIP_MEAN = (0.48145466, 0.4578275, 0.40821073)
CLIP_STD = (0.26862954, 0.26130258, 0.27577711)


def clip(
    train: bool = True, size: int = 224, *, exif: bool | str = "auto", draft: bool = False
) -> Pipeline:
    """OpenCLIP's: a bicubic crop of 90% of the area or more, and no flip; or a centre crop."""
    geometry: list[Step] = [Resize(side("size", size), "bicubic"), CenterCrop(size)]
    if train:
        geometry = [RandomResizedCrop(size, (0.9, 1.0), interpolation="bicubic")]
    return Pipeline(Decode(exif=exif, draft=draft), geometry, Normalize(CLIP_MEAN, CLIP_STD))


def siglip(
    size: int = 224,
    *,
    interpolation: Any = "bicubic",
    exif: bool | str = "auto",
    draft: bool = False,
) -> Pipeline:
    """Stretch to a square, on -1..1, as transformers and OpenCLIP do for SigLIP."""
    return Pipeline(
        Decode(exif=exif, draft=draft), Resize((size, size), interpolation), Rescale(-1, 1)
    )


def text_to_image(
    size: int = 512,
    *,
    center_crop: bool = False,
    flip: bool = False,
    interpolation: Any = "lanczos",
    exif: bool | str = "auto",
    draft: bool = False,
) -> Pipeline:
    """diffusers' training input: the shorter side to `size` and a square crop, on -1..1.

    Under `Loader(buckets=)`, it covers and crops to each bucket's size instead. Batches have
    `original_size`, `crop_top_left` and `target_size`, by which SDXL is conditioned.
    """
    return Pipeline(
        Decode(exif=exif, draft=draft),
        Resize(side("size", size), interpolation),
        [RandomHorizontalFlip()] if flip else [],
        CenterCrop(size) if center_crop else RandomCrop(size),
        RecordGeometry(crop=True),
        Rescale(-1, 1),
    )


def dit(
    size: int = 256, *, flip: bool = True, exif: bool | str = "auto", draft: bool = False
) -> Pipeline:
    """ADM's centre crop, which halves a large image before its bicubic resize; a flip; -1..1."""
    return Pipeline(
        Decode(exif=exif, draft=draft),
        ResizeToFit(side("size", size), True, "bicubic", halving=True),
        CenterCrop(size, rounding="down"),
        [RandomHorizontalFlip()] if flip else [],
        Rescale(-1, 1),
    )


def super_resolution(scale: int = 4, size: int = 128, *, exif: bool | str = "auto") -> Pipeline:
    """BasicSR's paired patches on 0..1, which share their place, flips and quarter turns.

    The large image of each sample must be `scale` times the small one. Its patch has
    `size` pixels a side, and that of the small one `size // scale`.
    """
    if side("size", size) % whole("scale", scale, 1):
        raise ArgumentError(f"size must be a multiple of scale, not {size} for {scale}")
    patch = [RequireScale(scale), RandomCrop(size // scale)]
    return Pipeline(Decode(exif=exif), patch, RandomHorizontalFlip(), RandomRotate90(), Rescale())
