"""Turns a few samples into records. A block is the unit of parallel work and of resuming."""

import itertools
import zlib
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline import _native
from feedline.codecs import Conversion, Raster
from feedline.codecs.in_memory import Image
from feedline.codecs.tiff import as_tiff
from feedline.data.dataset import Dataset
from feedline.data.origins import unmoved
from feedline.engine.slices.prefix import Prepared, run_prefix
from feedline.engine.slices.slice import SHORT_SLICE
from feedline.errors import ImageError
from feedline.fields.schema import Schema
from feedline.formats.store.manifest import spec_to_json
from feedline.io.arena import Indices, Stamps, thread_arena
from feedline.io.file_reader import MAX_SAMPLE_BYTES
from feedline.io.remote.traffic import StoragePool
from feedline.plan.chain import Chain, Link
from feedline.plan.cuts import Cut
from feedline.plan.depth import Depth
from feedline.plan.planner import schema_after
from feedline.spec import ENCODED, Spec
from feedline.steps.foreign import Sample
from feedline.store.example import to_record
from feedline.store.lossy import Lossy
from feedline.util.texts import Texts

_SMALL_IMAGE_VALUES, _BLOCK_OF_SMALL_IMAGES = 64 * 64 * 3, 128
_BYTES_AHEAD = 1 << 30
#: The samples' names, by index.
Names = Texts | dict[int, str]


@dataclass
class Block:
    """What is known of the source's samples from `start` to `end` once they are written."""

    start: int
    end: int
    #: A digest of the samples' stamps.
    stamp: str = ""
    #: These have an entry for each record. A layout is a position in `layouts`.
    length: list[int] = field(default_factory=list)
    checksum: list[int] = field(default_factory=list)
    layout: list[int] = field(default_factory=list)
    label: list[Any] = field(default_factory=list)
    #: The records' `Origins`, in hexadecimal.
    origins: str = ""
    #: These hold each different value once.
    layouts: list[dict[str, Any]] = field(default_factory=list)
    specs: list[dict[str, Any]] = field(default_factory=list)
    #: The shape of each numeric field, or None where it varies.
    shapes: dict[str, list[int] | None] = field(default_factory=dict)
    #: The index and the cause of each bad sample.
    errors: list[tuple[int, str]] = field(default_factory=list)


def place_in(values: list[Any], value: Any) -> int:
    """The position of a value in a list, to which it is added if it is new."""
    if value not in values:
        values.append(value)
    return values.index(value)


def note_shape(shapes: dict[str, list[int] | None], name: str, shape: list[int] | None) -> None:
    shapes[name] = shape if shapes.get(name, shape) == shape else None


@dataclass(frozen=True)
class BlockEncoder:
    data: Dataset
    links: tuple[Link, ...]
    lossy: Lossy | None
    compression: str
    #: These two are decided by the whole pipeline, also by the steps that are not stored.
    depth: Depth
    conversion: Conversion

    @cached_property
    def schema(self) -> Schema:
        return schema_after(Chain(self.links), self.data.schema)

    @property
    def version(self) -> int | None:
        """That of the kernels, where the records depend on them."""
        return _native.KERNEL_VERSION if self.links else None

    @property
    def has_users_code(self) -> bool:
        return Cut(self.links, Chain(())).has_users_code

    @property
    def block_size(self) -> int:
        """Depends on the data alone, so that any thread count writes and resumes alike."""
        sides = [side or _SMALL_IMAGE_VALUES for side in self.data.spec.shape]
        small = sides and np.prod(sides) <= _SMALL_IMAGE_VALUES
        return _BLOCK_OF_SMALL_IMAGES if small else SHORT_SLICE

    def make(self, span: range, names: Names) -> tuple[Block, list[bytes]]:
        block, records, indices = Block(span.start, span.stop), [], np.arange(span.start, span.stop)
        for prepared in self._prepared(indices):
            errors = dict(prepared.errors)
            for index, sample in sorted(prepared.samples.items()):
                try:
                    records.append(self._add(block, sample, names[index], prepared.origins[index]))
                except ImageError as error:
                    errors[index] = str(error)
            block.errors += sorted(errors.items())
            if prepared.samples and (spec := ENCODED if self.lossy else prepared.spec):
                place_in(block.specs, spec_to_json(spec))
        return block, records

    def make_in_order(
        self, spans: Iterable[range], names: Names, threads: int
    ) -> Generator[tuple[Block, list[bytes]], None, None]:
        waiting, ahead = iter(spans), min(threads, 4)
        pending: deque[Future[tuple[Block, list[bytes]]]] = deque()
        with StoragePool(threads, "feedline") as pool:
            while True:
                more = itertools.islice(waiting, max(ahead - len(pending), 0))
                pending.extend(pool.submit(self.make, span, names) for span in more)
                if not pending:
                    return
                block, records = pending.popleft().result()
                ahead = min(2 * threads + 2, max(_BYTES_AHEAD // (sum(block.length) + 1), 2))
                yield block, records

    def _prepared(self, indices: Indices) -> Iterator[Prepared]:
        if self.links:
            with thread_arena() as arena:
                yield from run_prefix(self.data, self.links, self.depth, indices, arena)
        else:
            yield from untouched(self.data, indices)

    def _add(self, block: Block, sample: Sample, name: str, origin: Any) -> bytes:
        schema = self.schema.for_names(sample)
        if self.lossy:
            sample, size = self.lossy(sample, schema, self.conversion)
            if not origin["size"].any():
                origin["size"] = size
        if not len(sample["image"]):
            raise ImageError("its image is empty")
        sample = _as_stored(sample, schema, after_steps=bool(self.links or self.lossy))
        framed, layout = to_record(sample, schema, name, self.compression)
        if len(framed) > MAX_SAMPLE_BYTES:
            raise ImageError(
                f"it would take {len(framed):,} bytes, and the limit is {MAX_SAMPLE_BYTES:,}"
            )
        block.origins += origin.tobytes().hex()
        block.length.append(len(framed))
        block.checksum.append(int.from_bytes(framed[-4:], "little"))
        block.layout.append(place_in(block.layouts, layout))
        for key in layout["fields"]:
            value = sample[key]
            is_array = isinstance(value, np.ndarray | np.generic)
            note_shape(block.shapes, key, list(value.shape) if is_array else None)
        if block.shapes.get("label") == []:
            block.label.append(sample["label"].item())
        return framed


def untouched(data: Dataset, indices: Indices) -> Iterator[Prepared]:
    """The samples as they are stored."""
    while len(indices):
        with thread_arena() as arena:
            fetched = data.fetch(indices, arena)
            images = fetched.copied_images()
        samples = {
            int(indices[row]): {"image": _storable(image, data.spec)}
            | {name: column[row] for name, column in fetched.fields.items()}
            for row, image in images.items()
        }
        errors = {int(indices[row]): cause for row, cause in fetched.errors.items()}
        taken = indices[: fetched.count]
        origins = data.source.origins(taken)
        origins = unmoved(len(taken)) if origins is None else origins
        yield Prepared(samples, errors, data.spec, dict(zip(taken.tolist(), origins, strict=True)))
        indices = indices[fetched.count :]


def _storable(image: Image, spec: Spec) -> bytes | NDArray[Any]:
    """Pixels that the spec does not describe in full go into a file, which can say the rest."""
    if not isinstance(image, Raster):
        return image
    is_plain = not (image.has_alpha or image.inverted or image.orientation != 1)
    by_spec = (image.pixels.dtype.name, image.range) == (spec.dtype, spec.range)
    return image.pixels if image.converted or (is_plain and by_spec) else as_tiff(image)


def content_stamps(data: Dataset, indices: Indices) -> Stamps:
    """For samples without a file whose times would show a change."""
    sums = {}
    for prepared in untouched(data, indices):
        for index, sample in prepared.samples.items():
            schema = data.schema.for_names(sample)
            framed, _ = to_record(_as_stored(sample, schema, after_steps=False), schema, "", "none")
            sums[index] = zlib.crc32(framed[:-4])
    return np.array([sums.get(index, 0) for index in indices.tolist()], np.uint64)


def _as_stored(sample: Sample, schema: Schema, after_steps: bool) -> Sample:
    return sample | {
        own.name: own.to_store(sample[own.name], after_steps) for own in schema.targets
    }
