"""Vision-language models that take each image at its own aspect ratio."""

from feedline.pipeline import Pipeline
from feedline.recipes.generation import CLIP_MEAN, CLIP_STD
from feedline.steps.batch.patches import PackPatches, PadPatches, ResizeToMultiple, ResizeToPatches
from feedline.steps.colour.values import Normalize
from feedline.steps.decode import Decode


def qwen2_vl(
    min_pixels: int = 56 * 56,
    max_pixels: int = 28 * 28 * 1280,
    *,
    exif: bool | str = "auto",
    draft: bool = False,
) -> Pipeline:
    """What the image processor of Qwen2-VL and Qwen2.5-VL gives. Checkpoints set the limits."""
    resize = ResizeToMultiple(28, min_pixels, max_pixels)
    return Pipeline(
        Decode(exif=exif, draft=draft), resize, Normalize(CLIP_MEAN, CLIP_STD), PackPatches()
    )


def siglip2_naflex(
    max_num_patches: int = 256, *, exif: bool | str = "auto", draft: bool = False
) -> Pipeline:
    """What the image processor of SigLIP 2's NaFlex models gives."""
    resize = ResizeToPatches(max_num_patches)
    return Pipeline(
        Decode(exif=exif, draft=draft), resize, Normalize(0.5, 0.5), PadPatches(max_num_patches)
    )
