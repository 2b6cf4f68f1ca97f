"""A store that `prepare` has finished."""

import os
from collections.abc import Iterator

import numpy as np

from feedline import _native
from feedline.data.fetched import Column, Fetched
from feedline.data.origins import ORIGIN, Origins
from feedline.data.source import Source
from feedline.data.views import Concatenation, Selection, View
from feedline.errors import FormatError
from feedline.fields.schema import Schema
from feedline.formats.discovery.request import Request
from feedline.formats.discovery.splits import refuse_split
from feedline.formats.discovery.survey import Proposal, Survey
from feedline.formats.records.fields import EncodedImage, Field, RawPixels, Size
from feedline.formats.records.source import RecordSource
from feedline.formats.store import features
from feedline.formats.store.manifest import (
    MANIFEST,
    WORK,
    Manifest,
    damaged,
    description,
    first_origin,
    read_index,
    read_manifest,
    store_files,
    stored_kinds,
    stored_spec,
)
from feedline.formats.store.shards import StoreShards
from feedline.formats.tfrecord import framing_for
from feedline.io import fs
from feedline.io.arena import Arena, Indices
from feedline.util.digest import digest
from feedline.util.texts import Texts
from feedline.util.wording import warn

OPTIONS = frozenset({"check_crc"})


def propose(survey: Survey) -> Iterator[Proposal]:
    if _folders(survey):
        yield Proposal("a store", survey.paths, final=True)


def open_source(request: Request) -> Source:
    folders = _folders(request)
    if not folders:
        raise FormatError(f"{request.where} is not a store: it has no {MANIFEST}")
    refuse_split(request.where, request.split)
    stores = [_open(folder, request) for folder in folders]
    return stores[0] if len(stores) == 1 else Concatenation(stores)


def _folders(request: Request) -> list[str]:
    """The stores that were named, by their folders or by their manifests."""
    paths = request.paths
    if all(_is_store(path) for path in paths):
        return list(paths)
    return [fs.parent(path) for path in paths if path.endswith(os.sep + MANIFEST)]


def _is_store(path: str) -> bool:
    return fs.is_dir(path) and (
        fs.is_file(fs.join(path, MANIFEST)) or fs.is_dir(fs.join(path, WORK))
    )


def _open(folder: str, request: Request) -> Source:
    state = _state(folder)
    while True:
        manifest, _ = state
        try:
            if not manifest or not manifest["complete"]:
                raise FormatError(
                    f"the store {folder} is unfinished: it is still being written, or the writing "
                    "was interrupted. Run the same fl.prepare(...) or `feedline prepare` again to "
                    "finish it; that carries on where it stopped."
                )
            return Store(folder, manifest, request)
        except (KeyError, TypeError, IndexError) as error:
            raise damaged(folder, f"its manifest lacks or misstates {error}") from error
        except (FormatError, FileNotFoundError):
            # Its replacement may have been moving in.
            before, state = state, _state(folder)
            if state == before:
                raise


def _state(folder: str) -> tuple[Manifest | None, list[str]]:
    manifest = read_manifest(folder) if fs.is_file(fs.join(folder, MANIFEST)) else None
    return manifest, store_files(folder, manifest) if manifest else []


class Store(View):
    def __init__(self, folder: str, manifest: Manifest, request: Request) -> None:
        self._index = index = read_index(folder, manifest)
        stored = manifest["classes"]
        classes = request.classes or (None if stored is None else tuple(stored))
        kinds, parts, records = stored_kinds(manifest), [], []
        for number, layout in enumerate(manifest["layouts"]):
            shards = StoreShards(folder, manifest, index, number, framing_for(request))
            schema = Schema(layout["fields"], kinds)
            fields = {name: _field(manifest, number, schema, name) for name in layout["fields"]}
            spec = stored_spec(manifest)
            parts.append(RecordSource(shards, _image(layout["image"]), fields, None, classes, spec))
            parts[-1].kinds = {name: kind for name, kind in kinds.items() if name in fields}
            records.append(shards.records)
        super().__init__(
            parts[0]
            if len(parts) == 1
            else Selection(Concatenation(parts), np.argsort(np.concatenate(records)))
        )
        self._origins = (
            index["origins"].view(ORIGIN)
            if "origins" in index
            else first_origin(manifest["job"], bool(Schema(self.fields, self.kinds).targets))
        )
        self.image_name = manifest["job"].get("image_name")
        self.uneven = any(
            isinstance(field, features.StoredNumbers) and field.shape is None and not field.listed
            for part in parts
            for field in part.builders.values()
        )
        self.notes = (f"store: {description(manifest['job'])}",)
        if manifest["job"]["steps"] and manifest["kernel_version"] != _native.KERNEL_VERSION:
            warn(
                f"the store {folder} was made by a feedline whose steps give other pixels than "
                "this one's. Run prepare again to bring it up to date."
            )

    def fetch(self, indices: Indices, arena: Arena) -> Fetched:
        return self.base.fetch(indices, arena)

    def origins(self, indices: Indices) -> Origins:
        places = self._index.get("origin")
        return self._origins[0 * indices if places is None else places[indices]]

    def column(self, name: str) -> Column:
        if name == "label" and name in self._index:
            return self._index[name]
        if name == "name" and name not in self.fields:
            return Texts(self._index["name"], self._index["name_bounds"]).tolist()
        return self.base.column(name)

    def fingerprint(self) -> str:
        return digest(self._index["checksum"], self.spec, self.classes)


def _image(type: str) -> EncodedImage | RawPixels:
    if type == "bytes":
        return EncodedImage(features.ENCODED_IMAGE)
    return RawPixels(features.RAW_IMAGE, Size(tuple((key, 0) for key in features.SIDES)), type)


def _field(manifest: Manifest, layout: int, schema: Schema, name: str) -> Field:
    type = manifest["layouts"][layout]["fields"][name]
    if schema[name] is schema.boxes:
        return features.StoredBoxes(layout)
    if type in features.STRING_TYPES:
        return features.StoredStrings(schema[name], type, layout)
    shape, listed = manifest["shapes"][name], name in manifest["lists"]
    shape = None if shape is None else tuple(shape)
    return features.StoredNumbers(schema[name], type, layout, shape, listed)
