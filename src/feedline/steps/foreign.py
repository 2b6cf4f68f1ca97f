"""Calling other libraries' transforms: their forms of images, masks and boxes."""

import copy
import random
import threading
import weakref
from typing import Any

import numpy as np

from feedline.fields.boxes import SWAPPED
from feedline.fields.schema import MAIN, Schema
from feedline.util.arguments import is_from

Sample = dict[str, Any]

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


def through_torchvision(transform: Any, sample: Sample, schema: Schema) -> Sample:
    """A v2 transform finds the images, masks and boxes by their types."""
    import torch
    from torchvision import tv_tensors

    given = {}
    for field in (MAIN, *schema.dense):
        value = in_form(sample[field.name], "torch" if field.is_image else "numpy")
        given[field.name] = getattr(tv_tensors, field.moves_like)(value)
    if not (boxes := schema.boxes):
        return dict(transform(given))
    height, width = sample[MAIN.name].shape[:2]
    corners = sample[boxes.name][:, SWAPPED] * np.array([width, height] * 2, np.float32)
    given[boxes.name] = tv_tensors.BoundingBoxes(
        corners, format="XYXY", canvas_size=(height, width)
    )
    given["labels"] = torch.arange(len(corners))  # Tells which boxes a transform has dropped.
    result = dict(transform(given))
    kept = result.pop("labels").numpy()
    return result | _kept_objects(sample, schema, kept)


def through_albumentations(
    transform: Any, sample: Sample, schema: Schema, rng: np.random.Generator | None
) -> Sample:
    transform = _own_copy(transform)
    if rng is not None:
        # set_random_seed would give every transform of a Compose the same numbers.
        transform.set_random_state(rng, random.Random(int(rng.integers(1 << 62))))
    given, keys = {}, {}
    for place, field in enumerate((MAIN, *schema.dense)):
        key = target = field.moves_like.lower()
        if key in given:
            transform.add_targets({(key := f"{target}_{place}"): target})
        given[key], keys[field.name] = field.to_opencv(sample[field.name]), key
    if schema.boxes:
        given.update(_albumentations_boxes(transform, sample[schema.boxes.name]))
    made = transform(**given)
    result: Sample = {name: made[key] for name, key in keys.items()}
    if schema.boxes:
        boxes = np.reshape(made["bboxes"], (-1, 5))
        result[schema.boxes.name] = boxes[:, SWAPPED]
        result |= _kept_objects(sample, schema, boxes[:, 4].astype(np.int64))
    return result


def _albumentations_boxes(transform: Any, boxes: Any) -> Sample:
    processor = getattr(transform, "processors", {}).get("bboxes")
    if processor is None or processor.params.format != "albumentations":
        raise ValueError(
            'boxes need a Compose with bbox_params=BboxParams(format="albumentations")'
        )
    numbers = np.arange(len(boxes), dtype=np.float32)
    labels = dict.fromkeys(processor.params.label_fields or (), numbers)
    return {**labels, "bboxes": np.column_stack([boxes[:, SWAPPED], numbers])}


def _kept_objects(sample: Sample, schema: Schema, kept: Any) -> Sample:
    return {field.name: sample[field.name][kept] for field in schema.per_object}


def _own_copy(transform: Any) -> Any:
    """A transform holds its generator and a call's labels, so threads cannot share it."""
    copies = vars(_thread).setdefault("copies", weakref.WeakKeyDictionary())
    if transform not in copies:
        copies[transform] = copy.deepcopy(transform)
    return copies[transform]
