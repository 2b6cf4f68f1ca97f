"""`from_transformers`: native steps from an image processor's settings, checked against it."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.errors import ArgumentError, FeedlineError
from feedline.ops.op import Op, Refuse, Sizes
from feedline.pipeline import Pipeline
from feedline.spec import Spec
from feedline.steps.batch.collate import PadToLargest
from feedline.steps.batch.patches import PackPatches, PadPatches, ResizeToMultiple, ResizeToPatches
from feedline.steps.boxes import ConvertBoundingBoxFormat, RecordGeometry
from feedline.steps.colour.values import Normalize, Rescale
from feedline.steps.decode import Decode
from feedline.steps.geometry.crop import CenterCrop
from feedline.steps.geometry.fit import ResizeToFit
from feedline.steps.geometry.resize import Resize
from feedline.steps.python import Map
from feedline.steps.step import Params, Step
from feedline.util.arguments import several

#: Wide, tall, extreme, small and large, with sides that make every rule round.
_TRIAL_SIZES = ((427, 640), (500, 333), (97, 411), (37, 53), (1101, 1450))
_MOST_LEVELS = 3
#: From this size on, ConvNeXt is evaluated without a crop.
_CONVNEXT_LARGE = 384


def from_transformers(processor: Any) -> Pipeline:
    """A default `Decode()`, and then steps that give the `pixel_values` of an image processor.

    Many processors have rules that their settings do not show. So the steps are compared with the
    processor on a few made-up images, and if they differ, the processor itself runs in a `Map`.
    """
    processor = getattr(processor, "image_processor", processor)
    if not (callable(processor) and hasattr(processor, "preprocess")):
        raise ArgumentError(
            "from_transformers takes an image processor, such as "
            f"AutoImageProcessor.from_pretrained(name), not {processor!r}"
        )
    if patches := _patches(processor):
        return Pipeline(Decode(), patches)
    trials = [_trial_image(*size) for size in _TRIAL_SIZES]
    in_python = ProcessorPixels(processor)
    expected = [in_python(image).permute(1, 2, 0).numpy() for image in trials]
    pads = len({pixels.shape for pixels in expected}) > 1 and _setting(processor, "do_pad")
    labels = (
        [Map(reduce_labels, "sample", pure=True)] if _setting(processor, "do_reduce_labels") else []
    )
    try:
        steps = [*_resizing(processor), *_scaling(processor)]
        padding = _fixed_padding(processor)
        if all(map(_agree, map(Pipeline(steps, padding), trials), expected)):
            ending = padding or ([PadToLargest()] if pads else [])
            return Pipeline(Decode(), labels, _boxes(processor), steps, ending)
    except FeedlineError:  # A step refuses what it cannot do.
        pass
    whole = [WithoutBoxes(), Map(in_python, "pil", pure=True)]
    return Pipeline(Decode(), labels, whole, [PadToLargest()] if pads else [])


@dataclass(frozen=True)
class WithoutBoxes(Step):
    """A processor may crop or pad, and does not tell where that takes the boxes."""

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        cause = (
            "it has boxes, which would not follow a processor that runs in Python. Write its "
            "resizing with feedline's steps, such as Resize or Letterbox."
        )
        return [Refuse(cause, when=np.full(len(sizes.height), sizes.boxes is not None))]


@dataclass(frozen=True)
class ProcessorPixels:
    """One image's `pixel_values`."""

    processor: Any

    def __call__(self, image: Any) -> Any:
        made = self.processor(images=image, return_tensors="pt")
        if (
            "pixel_values" not in made
            or np.ndim(made["pixel_values"]) != 4
            or len(made["pixel_values"]) != 1
        ):
            raise ArgumentError(
                f"{type(self.processor).__name__} cuts an image into patches or tiles in a way "
                "that no step does. Decode and resize with feedline, end in AsLists(), and call "
                "the processor on each batch's images."
            )
        return made["pixel_values"][0].float()


def reduce_labels(sample: dict[str, Any]) -> dict[str, Any]:
    """As for ADE20K: class 0 becomes 255, which is ignored, and the others move down by one."""
    if (mask := sample.get("mask")) is None:
        return {}
    return {"mask": np.where((mask == 0) | (mask == 255), 255, mask - 1)}


def _setting(processor: Any, name: str) -> Any:
    return getattr(processor, name, None)


def _sizes(processor: Any, name: str) -> dict[str, Any]:
    return {key: side for key, side in dict(_setting(processor, name) or {}).items() if side}


def _patches(processor: Any) -> list[Step]:
    """For the two kinds of processor whose batches of patches have steps."""
    name = type(processor).__name__.removesuffix("Pil")
    if name not in ("Qwen2VLImageProcessor", "Siglip2ImageProcessor"):
        return []
    patch = processor.patch_size
    resize: Step
    cut: Step
    if name == "Siglip2ImageProcessor":
        resize = ResizeToPatches(processor.max_num_patches, patch, processor.resample)
        cut = PadPatches(processor.max_num_patches, patch)
    else:
        area, merge = _sizes(processor, "size"), processor.merge_size
        least, most = area["shortest_edge"], area["longest_edge"]
        resize = ResizeToMultiple(patch * merge, least, most, processor.resample)
        cut = PackPatches(patch, merge, processor.temporal_patch_size)
    return [*([resize] if processor.do_resize else []), *_scaling(processor), cut]


def _resizing(processor: Any) -> list[Step]:
    size, crop = _sizes(processor, "size"), _sizes(processor, "crop_size")
    resample = _setting(processor, "resample")
    interpolation = "bilinear" if resample is None else resample
    shorter, share = size.get("shortest_edge"), _setting(processor, "crop_pct")
    longest, on_pillow = size.get("longest_edge"), _setting(processor, "backend") == "pil"
    resize = functools.partial(
        Resize,
        interpolation=interpolation,
        convention="torchvision" if on_pillow and not longest else "transformers",
    )
    steps: list[Step] = []
    if not _setting(processor, "do_resize"):
        pass
    elif shorter and share and shorter >= _CONVNEXT_LARGE:
        steps = [resize((shorter, shorter))]
    elif shorter and share:
        steps = [resize(int(shorter / share)), CenterCrop(shorter, rounding="down")]
    elif shorter:
        steps = [resize(shorter, max_size=longest)]
    elif "max_height" in size:
        frame = size["max_height"], size.get("max_width")
        steps = [ResizeToFit(frame, False, interpolation, rounding="down")]
    else:
        steps = [resize((size.get("height"), size.get("width")))]
    if _setting(processor, "do_center_crop"):
        steps.append(CenterCrop((crop.get("height"), crop.get("width")), rounding="down"))
    return steps


def _scaling(processor: Any) -> list[Step]:
    white = 255 * (processor.rescale_factor if _setting(processor, "do_rescale") else 1)
    white = round(white, 9)
    if not _setting(processor, "do_normalize"):
        return [Rescale(0, white)]
    mean, std = several(processor.image_mean), several(processor.image_std)
    return [Normalize(np.divide(mean, white), np.divide(std, white))]


def _fixed_padding(processor: Any) -> list[Step]:
    """Padding up to a multiple of a square's side gives that square, with its pixel mask."""
    frame = _sizes(processor, "pad_size") if _setting(processor, "do_pad") else {}
    return [PadToLargest(frame["height"])] if "height" in frame else []


def _boxes(processor: Any) -> list[Step]:
    """A detector's processor also converts the boxes, and its predictions must be mapped back."""
    if not hasattr(processor, "post_process_object_detection"):
        return []
    converts = bool(_setting(processor, "do_convert_annotations"))
    return [ConvertBoundingBoxFormat("cxcywh" if converts else "xyxy", converts), RecordGeometry()]


def _trial_image(height: int, width: int) -> Any:
    """Steep enough to show a shift of one pixel, and too pale for a filter to overshoot."""
    from PIL import Image

    coarse = np.random.default_rng(0).integers(60, 196, (30, 30, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.NEAREST)


def _agree(ours: Any, theirs: Any) -> bool:
    ours = ours["image"] if isinstance(ours, dict) else ours
    level = np.ptp(theirs, axis=(0, 1)) / (196 - 60)
    return ours.shape == theirs.shape and bool((abs(ours - theirs) <= _MOST_LEVELS * level).all())
