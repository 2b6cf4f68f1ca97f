"""What a prepared dataset's features.json and label files say about its keys."""

import json
from collections.abc import Iterator
from typing import Any

from feedline.data.classes import read_names
from feedline.formats.records.examples import Hints
from feedline.formats.records.naming import MASKS
from feedline.formats.tfds.lookup import read_json
from feedline.io import fs

_MOST_CLASSES = 10_000_000
_NAMES = ".labels.txt"


def read_hints(folder: str, info: dict[str, Any]) -> Hints:
    described = fs.join(folder, "features.json")
    leaves = list(_leaves(read_json(described), (), False)) if fs.is_file(described) else []
    images, classes, ragged, boxes = [], {}, set(), {}
    # Before TFDS 4 there were only the label files.
    for name in fs.names_in(folder):
        if name.endswith(_NAMES):
            classes[name.removesuffix(_NAMES)] = read_names(fs.join(folder, name))
    for path, type, content, in_sequence in leaves:
        key = "/".join(path)
        shape = content.get("shape") or []
        sizes = shape.get("dimensions", []) if isinstance(shape, dict) else shape
        if in_sequence or (type == "Tensor" and any(size in (None, -1, "-1") for size in sizes)):
            ragged.add(key)
        if type == "Image" and not in_sequence and key not in MASKS:
            images.append(key)
        elif type == "ClassLabel":
            count = min(
                int(content.get("numClasses", content.get("num_classes")) or 0), _MOST_CLASSES
            )
            stem = "-".join(part.replace("/", ".") for part in path)
            names = classes.get(stem)
            if names is None and fs.is_file(unlisted := fs.join(folder, stem + _NAMES)):
                names = read_names(unlisted)  # A web server may list nothing.
            if names or count > 0:
                classes[key] = names or tuple(map(str, range(count)))
        elif type == "BBoxFeature":
            order = content.get("bboxFormat") or "REL_YXYX"
            if order.startswith("REL_") and (in_sequence or key == "bbox"):
                boxes[key] = order == "REL_XYXY"

    given, target = _supervised_keys(info)
    only = images if len(images) == 1 else []
    usable = not leaves or any(
        "/".join(path) == target and type in ("ClassLabel", "Tensor", "Scalar")
        for path, type, _, _ in leaves
    )
    return Hints(
        images=tuple(key for key in (given, *only) if key in images),
        labels=(target,) if target and usable else (),
        ragged=frozenset(ragged),
        boxes=boxes,
        classes=classes,
    )


def _supervised_keys(info: dict[str, Any]) -> tuple[str, str]:
    keys = info.get("supervisedKeys", {})
    items = [item.get("featureKey", "") for item in keys.get("tuple", {}).get("items", [])]
    given, target = items[:2] if len(items) > 1 else (keys.get("input", ""), keys.get("output", ""))
    return given, target


def _leaves(
    node: dict[str, Any], path: tuple[str, ...], in_sequence: bool
) -> Iterator[tuple[tuple[str, ...], str, dict[str, Any], bool]]:
    """Path, class name and content of each feature, and whether it lies in a Sequence."""
    if "type" in node:  # The older form, whose content may be JSON within a string.
        type, content = node["type"], node.get("content")
    else:
        type = node.get("pythonClassName", "")
        members = (v for key, v in node.items() if key not in ("pythonClassName", "description"))
        content = next((member for member in members if isinstance(member, dict)), None)
    content = (json.loads(content) if isinstance(content, str) else content) or {}
    type = type.rpartition(".")[2]
    if type == "FeaturesDict":
        is_proto = "type" not in node or "proto_cls" in node
        for key, child in (content.get("features", {}) if is_proto else content).items():
            yield from _leaves(child, (*path, key), in_sequence)
    elif type in ("Sequence", "Dataset"):
        yield from _leaves(content["feature"], path, True)
    else:
        yield path, type, content, in_sequence
