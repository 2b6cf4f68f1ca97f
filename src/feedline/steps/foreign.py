"""Calling other libraries' transforms: their forms of images, masks and boxes."""

import copy
import random
import threading
import weakref
from typing import Any

import numpy as np

from feedline.arguments import is_from

Sample = dict[str, Any]

#: Between our (ymin, xmin, ymax, xmax) and their (xmin, ymin, xmax, ymax), in either direction.
_SWAPPED = [1, 0, 3, 2]
_thread = threading.local()


def ignores_arrays(fn: Any) -> bool:
    if not is_from(fn, "torchvision"):
        return False
    first = fn.transforms[0] if type(fn).__name__ == "Compose" else fn
    converts = type(first).__name__ in ("ToImage", "ToPILImage", "ToTensor")
    return is_from(first, "torchvision") and not converts


def in_form(image: Any, form: str) -> Any:
    if form == "pil":
        from PIL import Image

        return Image.fromarray(image[..., 0] if image.shape[2] == 1 else image)
    if form == "torch":
        import torch

        return torch.from_numpy(image).permute(2, 0, 1)
    return image


def through_torchvision(transform: Any, sample: Sample) -> Sample:
    """A v2 transform finds the image, mask and boxes by their types."""
    import torch
    from torchvision import tv_tensors

    height, width = sample["image"].shape[:2]
    given = {"image": tv_tensors.Image(in_form(sample["image"], "torch"))}
    if "mask" in sample:
        given["mask"] = tv_tensors.Mask(sample["mask"])
    if "boxes" in sample:
        corners = sample["boxes"][:, _SWAPPED] * np.array([width, height] * 2, np.float32)
        given["boxes"] = tv_tensors.BoundingBoxes(
            corners, format="XYXY", canvas_size=(height, width)
        )
        given["labels"] = torch.arange(len(corners))  # Tells which boxes a transform has dropped.
    result = dict(transform(given))
    if "boxes" in sample:
        height, width = result["boxes"].canvas_size
        corners = result["boxes"].numpy()[:, _SWAPPED] / ([height, width] * 2)
        result.update(_kept_boxes(sample, corners, result.pop("labels").numpy()))
    return result


def through_albumentations(
    transform: Any, sample: Sample, rng: np.random.Generator | None
) -> Sample:
    transform = _own_copy(transform)
    if rng is not None:
        # set_random_seed would give every transform of a Compose the same numbers.
        transform.set_random_state(rng, random.Random(int(rng.integers(1 << 62))))
    given = {"image": sample["image"]}
    if "mask" in sample:
        small = sample["mask"].min() >= 0 and sample["mask"].max() <= 255
        given["mask"] = sample["mask"].astype(np.uint8 if small else np.float32)  # For OpenCV.
    if "boxes" in sample:
        given.update(_albumentations_boxes(transform, sample["boxes"]))
    made = transform(**given)
    result: Sample = {name: made[name] for name in ("image", "mask") if name in given}
    if "boxes" in sample:
        boxes = np.reshape(made["bboxes"], (-1, 5))
        result.update(_kept_boxes(sample, boxes[:, _SWAPPED], boxes[:, 4].astype(np.int64)))
    return result


def _albumentations_boxes(transform: Any, boxes: Any) -> Sample:
    processor = getattr(transform, "processors", {}).get("bboxes")
    if processor is None or processor.params.format != "albumentations":
        raise ValueError(
            'boxes need a Compose with bbox_params=BboxParams(format="albumentations")'
        )
    numbers = np.arange(len(boxes), dtype=np.float32)
    labels = dict.fromkeys(processor.params.label_fields or (), numbers)
    return {**labels, "bboxes": np.column_stack([boxes[:, _SWAPPED], numbers])}


def _kept_boxes(sample: Sample, corners: Any, kept: Any) -> Sample:
    labels = {"box_labels": sample["box_labels"][kept]} if "box_labels" in sample else {}
    return {"boxes": corners, **labels}


def _own_copy(transform: Any) -> Any:
    """A transform holds its generator and a call's labels, so threads cannot share it."""
    copies = vars(_thread).setdefault("copies", weakref.WeakKeyDictionary())
    if transform not in copies:
        copies[transform] = copy.deepcopy(transform)
    return copies[transform]
