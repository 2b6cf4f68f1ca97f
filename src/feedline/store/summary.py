"""From the blocks of all shards to a store's index and the facts in its manifest."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.data.origins import ORIGIN
from feedline.errors import SpecError
from feedline.formats.store.manifest import (
    Arrays,
    Manifest,
    pack_index,
    spec_from_json,
    spec_to_json,
)
from feedline.io.arena import Arena, Indices
from feedline.spec import DeepSpec
from feedline.steps.python import Map
from feedline.store.blocks import Block, BlockEncoder, note_shape, place_in
from feedline.util.texts import Texts


@dataclass(frozen=True)
class Written:
    """The records of a store, finished or not."""

    #: For each record, its sample's index in the source.
    indices: Indices
    #: For each record its "length", "checksum" and "layout", and perhaps its "label".
    columns: Arrays
    layouts: list[dict[str, Any]]
    names: Texts
    #: The names of the samples that were left out, by index.
    skipped: dict[int, str]

    @classmethod
    def of_store(cls, manifest: Manifest, index: Arrays) -> "Written":
        skipped = {sample["index"]: sample["name"] for sample in manifest["skipped"]}
        indices = np.delete(np.arange(manifest["samples"] + len(skipped)), list(skipped))
        names = Texts(index["name"], index["name_bounds"])
        return cls(indices, index, manifest["layouts"], names, skipped)

    @classmethod
    def of_blocks(cls, blocks: list[Block], names: Texts) -> "Written":
        skipped = {index: names[index] for block in blocks for index, _ in block.errors}
        kept = [i for block in blocks for i in range(block.start, block.end) if i not in skipped]
        layouts: list[dict[str, Any]] = []
        places = [place_in(layouts, block.layouts[own]) for block in blocks for own in block.layout]
        columns: Arrays = {
            "length": np.array([length for block in blocks for length in block.length], np.int64),
            "checksum": np.array([crc for block in blocks for crc in block.checksum], np.uint32),
            "layout": np.array(places, np.uint32),
        }
        label_types = {layout["fields"].get("label") for layout in layouts}
        if _shapes(blocks).get("label") == [] and len(label_types) == 1:
            labels = [label for block in blocks for label in block.label]
            columns["label"] = np.array(labels, label_types.pop())
        indices = np.array(kept, np.int64)
        return cls(indices, columns, layouts, Texts.pack(names.take(indices)), skipped)


def summarise(shards: list[list[Block]], names: Texts) -> tuple[dict[str, Any], bytes]:
    blocks = [block for shard in shards for block in shard]
    written = Written.of_blocks(blocks, names)
    lengths = [np.array([n for block in own for n in block.length], np.int64) for own in shards]
    offsets = np.concatenate([np.cumsum(own) - own for own in lengths])
    packed_names: Arrays = {"name": written.names.blob, "name_bounds": written.names.bounds}
    origins = _origins(blocks, len(offsets))
    index, account = pack_index({"offset": offsets} | written.columns | packed_names | origins)
    errors = [error for block in blocks for error in block.errors]
    return {
        "samples": len(written.indices),
        "spec": _common_spec(blocks, written.layouts),
        "layouts": written.layouts,
        "shapes": _shapes(blocks),
        "shard_samples": [len(own) for own in lengths],
        "shard_bytes": [int(own.sum()) for own in lengths],
        "index": account,
        "skipped": [{"index": i, "name": names[i], "cause": cause} for i, cause in errors],
    }, index


def list_fields(encoder: BlockEncoder) -> list[str]:
    """The fields that reach a batch as a list even where their values have one shape."""
    if any(isinstance(link.step, Map) and link.step.input == "sample" for link in encoder.links):
        return []
    fields = encoder.data.fetch(np.zeros(1, np.int64), Arena(0)).fields
    return [name for name, column in fields.items() if not isinstance(column, np.ndarray)]


def _origins(blocks: list[Block], count: int) -> Arrays:
    """Each different one once, and for each record its place among them."""
    memory = bytearray().join(bytes.fromhex(block.origins) for block in blocks)
    if len(origins := np.frombuffer(memory, ORIGIN)) != count:  # 0.1.0 wrote some of the blocks.
        return {}
    # What holds for one record holds for all, so that the first batch is refused, not a late one.
    origins["cut"] = origins["cut"].any()
    if np.isnan(origins["corners"]).any():
        origins["corners"] = np.nan
    table, places = np.unique(origins.view(ORIGIN.str), return_inverse=True)
    return {"origins": table, "origin": places.astype(np.uint32)}


def _shapes(blocks: list[Block]) -> dict[str, list[int] | None]:
    shapes: dict[str, list[int] | None] = {}
    for name, shape in (item for block in blocks for item in block.shapes.items()):
        note_shape(shapes, name, shape)
    return shapes


def _common_spec(blocks: list[Block], layouts: list[dict[str, Any]]) -> dict[str, Any]:
    """The blocks' specs differ only where a Map gives some images other channels than others."""
    specs: list[dict[str, Any]] = []
    for spec in (spec for block in blocks for spec in block.specs):
        place_in(specs, spec)
    free = {"shape": None, "centred": None}  # Blocks that 0.1.0 wrote lack "centred".
    if any(spec | free != specs[0] | free for spec in specs):
        shown = " and ".join(str(spec_from_json(spec)) for spec in specs)
        raise SpecError(f"a store holds one type of image, but the steps give {shown}")
    sides = zip(*(spec["shape"] for spec in specs), strict=True)
    shape = [side[0] if len(set(side)) == 1 else None for side in sides]
    # Floats where the steps give uint8 are images of more than 8 bits.
    if specs[0]["dtype"] == "uint8" and any(one["image"] == "float32" for one in layouts):
        return spec_to_json(DeepSpec(shape))
    return specs[0] | specs[-1] | {"shape": shape}
