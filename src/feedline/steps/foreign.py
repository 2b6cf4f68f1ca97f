"""Calling other libraries' transforms: their forms of images, masks and boxes."""

import copy
import random
import threading
import weakref
from typing import Any

import numpy as np

from feedline.fields.boxes import SWAPPED
from feedline.fields.instances import InstancesField
from feedline.fields.keypoints import KeypointsField
from feedline.fields.schema import MAIN, Schema
from feedline.util.arguments import is_from

Sample = dict[str, Any]

# Three points as (x, y) in 0..1 that go along with keypoints. Their order shows a mirror.
_TRIANGLE = np.array([[0.25, 0.25], [0.75, 0.25], [0.25, 0.75]])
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
    """A v2 transform finds the images, masks, boxes and keypoints by their types."""
    import torch
    from torchvision import tv_tensors

    given = {}
    for field in (MAIN, *schema.dense):
        value = in_form(sample[field.name], "torch" if field.is_image else "numpy")
        given[field.name] = getattr(tv_tensors, field.moves_like)(value)
    height, width = size = sample[MAIN.name].shape[:2]
    for own in schema.objects:
        if isinstance(own, KeypointsField):
            given[own.name] = tv_tensors.KeyPoints(_points(sample, own), canvas_size=size)
        elif isinstance(own, InstancesField):
            given[own.name] = tv_tensors.Mask(sample[own.name].view(np.uint8))
    if boxes := schema.boxes:
        corners = sample[boxes.name][:, SWAPPED] * np.array([width, height] * 2, np.float32)
        given[boxes.name] = tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=size)
        given["labels"] = torch.arange(len(corners))  # Tells which boxes a transform has dropped.
    result = dict(transform(given))
    kept = result.pop("labels").numpy() if boxes else slice(None)
    return result | _kept_objects(sample, result, result[MAIN.name].shape[-2:], schema, kept)


def through_albumentations(
    transform: Any, sample: Sample, schema: Schema, rng: "np.random.Generator | None"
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
    for own in schema.objects:
        if isinstance(own, KeypointsField):
            _require_all_keypoints(transform)
            key, value = "keypoints", _points(sample, own)
        elif isinstance(own, InstancesField) and len(sample[own.name]):
            key, value = "masks", sample[own.name].view(np.uint8)
        else:
            continue
        if (target := key) in given:
            transform.add_targets({(key := f"{target}_{own.name}"): target})
        given[key], keys[own.name] = value, key
    if schema.boxes:
        given.update(_albumentations_boxes(transform, sample[schema.boxes.name]))
    made = transform(**given)
    result: Sample = {name: made[key] for name, key in keys.items()}
    kept: Any = slice(None)
    if schema.boxes:
        boxes = np.reshape(made["bboxes"], (-1, 5))
        result[schema.boxes.name], kept = boxes[:, SWAPPED], boxes[:, 4].astype(np.int64)
    image = result[MAIN.name]
    size = image.shape[-2:] if is_from(image, "torch") else image.shape[:2]
    return result | _kept_objects(sample, result, size, schema, kept)


def _require_all_keypoints(transform: Any) -> None:
    processor = getattr(transform, "processors", {}).get("keypoints")
    if processor is None or processor.params.format != "xy" or processor.params.remove_invisible:
        raise ValueError(
            'keypoints need a Compose with keypoint_params=KeypointParams("xy", '
            "remove_invisible=False)"
        )


def _albumentations_boxes(transform: Any, boxes: Any) -> Sample:
    processor = getattr(transform, "processors", {}).get("bboxes")
    if processor is None or processor.params.format != "albumentations":
        raise ValueError(
            'boxes need a Compose with bbox_params=BboxParams(format="albumentations")'
        )
    numbers = np.arange(len(boxes), dtype=np.float32)
    labels = dict.fromkeys(processor.params.label_fields or (), numbers)
    return {**labels, "bboxes": np.column_stack([boxes[:, SWAPPED], numbers])}


def _points(sample: Sample, field: KeypointsField) -> Any:
    """All of a sample's keypoints in pixels, and then the triangle."""
    points = np.concatenate([sample[field.name][..., :2].reshape(-1, 2), _TRIANGLE])
    return (points * sample[MAIN.name].shape[1::-1]).astype(np.float32)


def _kept_objects(given: Sample, made: Sample, size: Any, schema: Schema, kept: Any) -> Sample:
    """The fields besides the boxes, for the objects whose boxes a transform has `kept`."""
    found = {}
    for field in schema.per_object:
        rows = given[field.name]
        if isinstance(field, KeypointsField):
            rows = _moved_keypoints(field, rows, np.asarray(made[field.name]) / tuple(size)[::-1])
        elif isinstance(field, InstancesField):
            rows = np.asarray(made.get(field.name, rows))
        # torchvision removes masks along with their boxes.
        found[field.name] = rows[kept] if len(rows) == len(given[field.name]) else rows
    return found


def _moved_keypoints(field: KeypointsField, before: Any, points: Any) -> Any:
    """Neither library swaps left and right under a mirror."""
    if len(points) != before[..., 0].size + len(_TRIANGLE):
        raise ValueError(f"it must neither add points to {field.name!r} nor remove any")
    after = np.concatenate([points[:-3].reshape(*before.shape[:2], 2), before[..., 2:]], -1)
    if np.linalg.det(points[-2:] - points[-3]) >= 0:
        return after
    if field.why_not_mirrored:
        raise ValueError(f"it mirrors the image, {field.why_not_mirrored}")
    return field.swapped(after)


def _own_copy(transform: Any) -> Any:
    """A transform holds its generator and a call's labels, so threads cannot share it."""
    copies = vars(_thread).setdefault("copies", weakref.WeakKeyDictionary())
    if transform not in copies:
        copies[transform] = copy.deepcopy(transform)
    return copies[transform]
