"""From the chunks of all shards to a store's index and the facts in its manifest."""

from typing import Any

import numpy as np

from feedline.errors import SpecError
from feedline.formats.store.manifest import Arrays, pack_index, spec_from_json, spec_to_json
from feedline.io.arena import Arena
from feedline.spec import DeepSpec
from feedline.steps.python import Map
from feedline.store.blocks import Block, BlockEncoder, note_shape, place_in
from feedline.util.texts import Texts


def summarise(shards: list[list[Block]], names: list[str]) -> tuple[dict[str, Any], bytes]:
    blocks = [block for shard in shards for block in shard]
    columns, layouts, shapes = record_columns(blocks)
    specs: list[dict[str, Any]] = []
    for spec in (spec for block in blocks for spec in block.specs):
        place_in(specs, spec)
    skipped = dict(error for block in blocks for error in block.errors)
    kept = np.delete(np.arange(len(names)), list(skipped))
    kept_names = Texts.pack(names[index] for index in kept.tolist())
    lengths = [np.array([n for c in shard for n in c.length], np.int64) for shard in shards]
    arrays: Arrays = {
        "offset": np.concatenate([np.cumsum(own) - own for own in lengths]),
        **{name: columns.pop(name) for name in ("length", "checksum", "layout")},
        "name": kept_names.blob,
        "name_bounds": kept_names.bounds,
    }
    index, account = pack_index(arrays | columns)
    return {
        "samples": len(kept),
        "spec": _with_depth(_common_spec(specs), layouts),
        "layouts": layouts,
        "shapes": shapes,
        "shard_samples": [len(own) for own in lengths],
        "shard_bytes": [int(own.sum()) for own in lengths],
        "index": account,
        "skipped": [{"index": i, "name": names[i], "cause": c} for i, c in skipped.items()],
    }, index


def _with_depth(spec: dict[str, Any], layouts: list[dict[str, Any]]) -> dict[str, Any]:
    """Floats where the steps give uint8 are images of more than 8 bits."""
    is_deep = spec["dtype"] == "uint8" and any(one["image"] == "float32" for one in layouts)
    return spec_to_json(DeepSpec(spec["shape"])) if is_deep else spec


def record_columns(
    blocks: list[Block],
) -> tuple[Arrays, list[dict[str, Any]], dict[str, list[int] | None]]:
    """What the index holds for each record; the layouts that it refers to; the fields' shapes."""
    layouts: list[dict[str, Any]] = []
    shapes: dict[str, list[int] | None] = {}
    layout_of_record = []
    for block in blocks:
        places = [place_in(layouts, layout) for layout in block.layouts]
        layout_of_record += [places[own] for own in block.layout]
        for name, shape in block.shapes.items():
            note_shape(shapes, name, shape)
    columns: Arrays = {
        "length": np.array([length for block in blocks for length in block.length], np.int64),
        "checksum": np.array([crc for block in blocks for crc in block.checksum], np.uint32),
        "layout": np.array(layout_of_record, np.uint32),
    }
    label_types = {layout["fields"].get("label") for layout in layouts}
    if shapes.get("label") == [] and len(label_types) == 1:
        labels = [label for block in blocks for label in block.label]
        columns["label"] = np.array(labels, label_types.pop())
    return columns, layouts, shapes


def list_fields(encoder: BlockEncoder) -> list[str]:
    """The fields that reach a batch as a list even where their values have one shape."""
    if any(isinstance(link.step, Map) and link.step.input == "sample" for link in encoder.links):
        return []
    fields = encoder.data.fetch(np.zeros(1, np.int64), Arena(0)).fields
    return [name for name, column in fields.items() if not isinstance(column, np.ndarray)]


def _common_spec(specs: list[dict[str, Any]]) -> dict[str, Any]:
    """They differ only where a Map gives some images other channels than others."""
    free = {"shape": None, "centred": None}  # Chunks that 0.1.0 wrote lack "centred".
    if any(spec | free != specs[0] | free for spec in specs):
        shown = " and ".join(str(spec_from_json(spec)) for spec in specs)
        raise SpecError(f"a store holds one type of image, but the steps give {shown}")
    sides = zip(*(spec["shape"] for spec in specs), strict=True)
    shape = [side[0] if len(set(side)) == 1 else None for side in sides]
    return specs[0] | specs[-1] | {"shape": shape}
