"""A store's manifest and index. docs/reference/store-format.md describes the format."""

import json
import os
import re
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.data.origins import Origins, unmoved
from feedline.errors import FormatError
from feedline.io import fs
from feedline.io.file_starts import read_index_file
from feedline.spec import DeepSpec, Spec

FORMAT, VERSION = "feedline store", 1
MANIFEST, INDEX = "feedline-store.json", "feedline-store.index"
#: Holds the shards until all of them are written.
WORK = ".feedline-unfinished"
#: A manifest has this key while its files are moved out of WORK. Its value is the number of shards
#: of the store that they replace.
MOVING = "moving_over"
MAX_SHARDS = 99_999
#: A step's name, and the first value of its mean.
_SCALING_STEP = re.compile(r"\b(Normalize|Standardize|SubtractMean|Map)\((?:mean=)?\(?(-?[\d.]+)?")
_UNMOVING_STEP = re.compile(
    r"(Decode|Grayscale|Normalize|Rescale|Standardize|SubtractMean|ToDtype)\("
)

Manifest = dict[str, Any]
#: The part of a manifest that says what `prepare` was asked for.
Job = dict[str, Any]
Arrays = dict[str, NDArray[Any]]


def shard_names(count: int) -> list[str]:
    return [f"data-{number:05}-of-{count:05}.tfrecord" for number in range(count)]


def spec_to_json(spec: Spec) -> dict[str, Any]:
    flags = {"deep": isinstance(spec, DeepSpec), "centred": spec.centred}
    return {
        "shape": list(spec.shape),
        "dtype": spec.dtype,
        "range": spec.range and list(spec.range),
    } | {name: True for name, is_set in flags.items() if is_set}


def spec_from_json(spec: dict[str, Any]) -> Spec:
    if spec.get("deep"):
        return DeepSpec(spec["shape"])
    value_range = spec["range"] and tuple(spec["range"])
    return Spec(spec["shape"], spec["dtype"], value_range, centred=spec.get("centred", False))


def is_of_first_release(job: Job) -> bool:
    return "steps_fingerprint" not in job


def stored_kinds(manifest: Manifest) -> dict[str, str]:
    """0.1.0 stated none, and passed on as plain values some fields whose names now imply a kind."""
    if not is_of_first_release(manifest["job"]):
        return dict(manifest["job"].get("kinds", {}))
    return {
        name: "value"
        for layout in manifest.get("layouts", ())  # An unfinished store has none.
        for name, type in layout["fields"].items()
        if name in ("keypoints", "masks") or (name, type) == ("text", "texts")
    }


def stored_spec(manifest: Manifest) -> Spec:
    """In a store of 0.1.0, only the steps' texts tell whether the values are centred."""
    spec, job = manifest["spec"], manifest["job"]
    if is_of_first_release(job):
        steps = _SCALING_STEP.findall(" ".join([*job["source_notes"], *job["steps"]]))
        name, mean = steps[-1] if steps else ("Map", "")
        spec = spec | {"centred": name == "Standardize" or (name != "Map" and float(mean or 0) > 0)}
    return spec_from_json(spec)


def first_origin(job: Job, has_targets: bool) -> Origins:
    """The index of 0.1.0 has no origins. This gives one for all records, from the steps' texts."""
    origin, steps = unmoved(1), [*job["source_notes"], *job["steps"]]
    moving = [step for step in steps if not _UNMOVING_STEP.match(step)]
    may_turn = "exif=" if is_of_first_release(job) else "Decode("
    turns_targets = has_targets and any(may_turn in s and "exif=False" not in s for s in steps)
    if moving or turns_targets or (job["lossy"] and job["lossy"]["longest_side"]):
        origin["corners"] = np.nan
    origin["cut"] = not all(step.startswith("Resize(") for step in moving)
    return origin


def damaged(folder: str, cause: str) -> FormatError:
    return FormatError(f"the store {folder} is damaged: {cause}. Copy or prepare it again.")


def new_manifest(job: Job, **facts: Any) -> Manifest:
    head = {"format": FORMAT, "version": VERSION, "description": description(job), "job": job}
    return head | facts


def read_manifest(folder: str) -> Manifest:
    """The manifest of a store, finished or not."""
    try:
        manifest: Manifest = json.loads(fs.read_bytes(fs.join(folder, MANIFEST)))
        if manifest["format"] != FORMAT:
            raise ValueError
        if manifest["version"] == VERSION and not (
            isinstance(manifest["complete"], bool) and 0 < manifest["job"]["shards"] <= MAX_SHARDS
        ):
            raise ValueError
    except (ValueError, TypeError, KeyError):
        raise FormatError(
            f"{fs.join(folder, MANIFEST)} is not a store's manifest, or is damaged. "
            "Copy the store again, or prepare it in a new folder."
        ) from None
    if manifest["version"] != VERSION:
        raise FormatError(
            f"the store {folder} has format version {manifest['version']}, and this feedline "
            f"reads version {VERSION}. Upgrade feedline, or prepare the store in a new folder."
        )
    return manifest


def pack_index(arrays: Arrays) -> tuple[bytes, dict[str, Any]]:
    """The index file, and the manifest's account of it."""
    packed, places = bytearray(), {}
    for name, array in arrays.items():
        packed += bytes(-len(packed) % 8)
        places[name] = {"dtype": array.dtype.str, "count": len(array), "offset": len(packed)}
        packed += array.tobytes()
    return bytes(packed), {"crc32": zlib.crc32(packed), "arrays": places}


def store_files(folder: str, manifest: Manifest) -> list[str]:
    """The paths of a finished store's shards, and last that of its index."""
    names = [*shard_names(manifest["job"]["shards"]), INDEX]
    if MOVING in manifest:
        names = [f"{WORK}/{n}" if fs.is_file(fs.join(folder, WORK, n)) else n for n in names]
    return [fs.join(folder, name) for name in names]


def read_index(folder: str, manifest: Manifest) -> Arrays:
    """The index of a finished store, once its files are known to be all there."""
    *shards, path = store_files(folder, manifest)
    fs.expect_files(shards)
    for shard, size in zip(shards, manifest["shard_bytes"], strict=True):
        if not fs.is_file(shard):
            raise damaged(folder, f"{os.path.basename(shard)} is missing")
        if (found := fs.size(shard)) != size:
            raise damaged(folder, f"{os.path.basename(shard)} has {found:,} bytes, not {size:,}")
    if not fs.is_file(path) or not fs.size(path):
        raise damaged(folder, f"{INDEX} is missing or empty")
    memory = read_index_file(path).data
    if zlib.crc32(memory) != manifest["index"]["crc32"]:
        raise damaged(folder, f"{INDEX} fails its checksum")
    return {
        name: np.frombuffer(memory, place["dtype"], place["count"], place["offset"])
        for name, place in manifest["index"]["arrays"].items()
    }


def steps_text(steps: list[str]) -> str:
    return f"after {', '.join(steps)}" if steps else "no steps applied"


def description(job: Job) -> str:
    """What was done to the samples, in a line."""
    parts = [steps_text(job["steps"])]
    if lossy := job["lossy"]:
        limit = f", longest side {lossy['longest_side']}" if lossy["longest_side"] else ""
        parts.append(f"LOSSY: re-encoded as JPEG at quality {lossy['jpeg_quality']}{limit}")
    if job["compression"] != "none":
        parts.append(f"{job['compression']} compression")
    return "; ".join([*parts, *(f"made from a {note}" for note in job["source_notes"])])
