"""The table of images and objects that every reader fills, and the index that it becomes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from feedline.data.classes import composed, in_label_order, labels_of
from feedline.data.fetched import BOX_FRAME
from feedline.data.headers import read_headers
from feedline.data.image_files import ImageFiles
from feedline.data.ragged import RaggedArray
from feedline.errors import FormatError, NotFoundError
from feedline.formats.annotations.boxes import box_layout
from feedline.formats.annotations.images import ImageFinder
from feedline.formats.discovery.request import Request
from feedline.io import fs
from feedline.io.arena import Arena
from feedline.io.cache.indexes import Index, Watch
from feedline.io.file_reader import FileTable
from feedline.util.digest import digest
from feedline.util.progress import progress
from feedline.util.rng import Floats, Ints
from feedline.util.texts import TextLists, Texts
from feedline.util.wording import counted, some

#: A value for each object. Masks differ in length.
ObjectColumn = NDArray[Any] | RaggedArray

#: `classes` has an entry for every number up to the largest.
LARGEST_CLASS = 1_000_000
_CAUSES_SHOWN, _LARGEST_SIDE, _MASKS_AT_ONCE, _BOXES_AT_ONCE = 20, 1 << 30, 1024, 1 << 14


class Annotations:
    """A reader calls `set_images`, and then `add_objects` as often as it likes."""

    def __init__(self, request: Request, watch: Watch) -> None:
        self.request, self.watch = request, watch
        self.finder = ImageFinder(watch)
        self.classes: tuple[str, ...] | None = None
        #: The kinds of the fields that are not plain values for each object.
        self.kinds: dict[str, str] = {}
        #: Fields that belong to a whole image.
        self.of_images: dict[str, NDArray[Any] | Texts | TextLists] = {}
        self.warnings: list[str] = []
        self._faults: dict[int, list[str]] = defaultdict(list)
        self._owners: list[Ints] = []
        self._objects: dict[str, list[ObjectColumn]] = defaultdict(list)
        self._read: list[tuple[FileTable, str]] = []

    def set_images(
        self,
        paths: list[str],
        missing: list[int],
        ids: Sequence[int | str],
        sources: Sequence[str],
        sizes: Sequence[Any] | Floats | None,
    ) -> None:
        """Sets the samples of the dataset.

        Args:
            paths, missing: Each image's path, and the rows of the images that do not exist.
            sources: The file that annotates each image, or one file for all.
            sizes: The height and width that the annotations state, or zeros or NaN to read them
                from the image. None if the annotations are fractions, and so need no size.
        """
        if len(missing) == len(paths):
            raise NotFoundError(
                f"none of the images of {self.request.where} exists, such as {paths[0]}. "
                'Pass their folder as image="path/to/images".'
            )
        self._paths, self._missing, self._sources = paths, missing, sources
        self.of_images["image_id"] = _id_column(ids)
        for row in missing:
            self.fault(row, f"image {ids[row]} of {self._source(row)} does not exist")
        stated = np.zeros((len(paths), 2)) if sizes is None else np.array(sizes, np.float64)
        self.sizes = np.nan_to_num(stated).clip(0, _LARGEST_SIDE).round().astype(np.int64)
        self.sizes[(self.sizes <= 0).any(1)] = self.sizes[missing] = 0
        #: See BOX_FRAME. Sizes that are read from the images do not tell which way up they were.
        self.frames = self.sizes.copy()
        if sizes is not None:
            self._read_sizes(np.setdiff1d(np.flatnonzero(self.sizes[:, 0] == 0), missing))
        # These are bad samples already, and their boxes would only seem to be outside them.
        self._is_unsized = (self.sizes[:, 0] == 0) & (sizes is not None)

    def fault(self, image: int, cause: str) -> None:
        """Makes the image in this row a bad sample."""
        self._faults[image].append(cause)

    def add_objects(
        self,
        images: Ints,
        fields: Mapping[str, ObjectColumn],
        causes: Mapping[int, str] | None = None,
        name: Callable[[int], str] = str,
    ) -> None:
        """Adds a batch of objects.

        Args:
            images: For each object, the row of its image.
            causes: What is wrong with the bad objects, by their position in the batch.
            name: Gives the file and the id or line of the object at a position.
        """
        for row, cause in sorted((causes or {}).items()):
            if not self._is_unsized[images[row]]:
                self.fault(int(images[row]), f"{name(row)}: {cause}")
        self._owners.append(images)
        for field, values in fields.items():
            self._objects[field].append(values)

    def boxes_in_any_format(
        self, where: str, images: Ints, numbers: Floats, format: Any, usual: str | None
    ) -> tuple[NDArray[np.float32], dict[int, str]]:
        """See `box_layout` and `BoxLayout.boxes`."""
        rows = np.flatnonzero((self.sizes[:, 0] > 0)[images])
        rows = rows[:: len(rows) // _BOXES_AT_ONCE + 1]
        layout = box_layout(where, numbers[rows], self.sizes[images[rows]], format, usual)
        boxes, causes = np.empty(numbers.shape, np.float32), dict[int, str]()
        for start in range(0, len(boxes), _BOXES_AT_ONCE):  # Checking takes 200 bytes a box.
            part = slice(start, start + _BOXES_AT_ONCE)
            boxes[part], own = layout.boxes(numbers[part], self.sizes[images[part]])
            causes |= {start + row: cause for row, cause in own.items()}
        return boxes, causes

    def areas(self, images: Ints, boxes: NDArray[Any], stated: Any = np.nan) -> NDArray[np.float32]:
        """In pixels. A box's own, where the annotations state none."""
        own = ((boxes[:, 2:] - boxes[:, :2]) * self.sizes[images]).prod(1)
        stated = np.array(stated, np.float64).clip(0, np.finfo(np.float32).max)
        areas: NDArray[np.float32] = np.where(np.isnan(stated), own, stated).astype(np.float32)
        return areas

    def label(self, names: Sequence[str], in_other_splits: Iterable[str] = ()) -> Ints:
        """For objects whose classes have names and no numbers. Sets `classes`."""
        distinct = list(dict.fromkeys(names))
        spelled = [composed(name.strip()) for name in [*distinct, *in_other_splits]]
        self.classes = self.request.classes or in_label_order(spelled)
        labels = labels_of(self.request.where, spelled[: len(distinct)], self.classes)
        return np.fromiter(map(dict(zip(distinct, labels, strict=True)).get, names), np.int64)

    def read_files(self, paths: Sequence[str]) -> Iterator[bytes | str]:
        """Each file's content, or the reason why it cannot be read."""
        if not paths:
            return
        files, arena, done = self._watched_files(paths), Arena(), 0
        with progress("Reading annotations", len(files)) as advance:
            while done < len(files):
                read = files.read_whole(np.arange(done, min(done + 4096, len(files))), arena)
                yield from (read.errors.get(row, data) for row, data in enumerate(read.as_bytes()))
                done += read.count
                advance(read.count)

    def to_index(self) -> Index:
        is_kept = np.ones(len(self._paths), bool)
        if self._missing and self.request.options.get("missing") == "skip":
            is_kept[self._missing] = False
            left_out = [self._paths[row] for row in self._missing]
            self.warnings.append(
                f"leaving out {counted(len(left_out), 'missing image')}: {some(left_out, 3)}"
            )
        rows = np.flatnonzero(is_kept)
        root = fs.common_folder(self._paths)
        names = Texts.pack(self._paths[row][len(root) :].lstrip("/") for row in rows.tolist())
        index = Index(texts={"name": names})
        index.arrays = {BOX_FRAME: self.frames[rows]}
        index.arrays["missing"] = np.flatnonzero(np.isin(rows, self._missing))
        index.texts["faults"] = Texts.pack(_summary(self._faults.get(r, [])) for r in rows.tolist())
        sources = self._sources if len(self._sources) == 1 else map(self._source, rows.tolist())
        index.texts["sources"] = Texts.pack(sources)

        fields = [*self._objects, *self.of_images]
        kinds = {name: "per_object" for name in self._objects if name not in ("boxes", "masks")}
        self._add_objects_to(index, is_kept)
        for name, column in self.of_images.items():
            if isinstance(column, TextLists):
                lists = TextLists.pack(column.take(rows))
                index.texts[f"field/{name}"] = lists.texts
                index.arrays[f"counts/{name}"] = np.diff(lists.starts)
            elif isinstance(column, Texts):
                index.texts[f"field/{name}"] = Texts.pack(column.take(rows))
            else:
                index.arrays[f"field/{name}"] = column[rows]
        columns = {**index.arrays, **index.texts}
        content = [own for name, own in columns.items() if name.startswith(("field/", "counts/"))]
        index.texts |= {f"read/{n}": files.names for n, (files, _) in enumerate(self._read)}
        index.facts = {
            "root": root,
            "fields": fields,
            "kinds": kinds | {"image_id": "value"} | self.kinds,
            "classes": self.classes,
            "warnings": self.warnings,
            "fingerprint": digest(names, self.classes, fields, content),
            "read": [(files.root, stamp) for files, stamp in self._read],
        }
        return index

    def _add_objects_to(self, index: Index, is_kept: NDArray[np.bool_]) -> None:
        """Each image's objects side by side, in the order in which they were added."""
        owners = np.concatenate([np.zeros(0, np.int64), *self._owners])
        order = np.argsort(owners, kind="stable")
        order = order[is_kept[owners[order]]]
        for name in list(self._objects):
            parts, lengths = self._objects.pop(name), None
            if runs := [part for part in parts if isinstance(part, RaggedArray)]:
                lengths = np.concatenate([part.counts for part in runs])
                whole = RaggedArray(lengths, np.concatenate([part.flat for part in runs]))
                del parts, runs
                values = _reordered(whole, order)
            else:
                values = np.concatenate(cast(list[NDArray[Any]], parts))[order]
            counts = np.bincount(owners, lengths, len(is_kept))[is_kept].astype(np.int64)
            index.arrays[f"field/{name}"], index.arrays[f"counts/{name}"] = values, counts

    def _source(self, image: int) -> str:
        return self._sources[image if len(self._sources) > 1 else 0]

    def _read_sizes(self, rows: Ints) -> None:
        if len(rows):
            images = ImageFiles(self._watched_files([self._paths[row] for row in rows]), {})
            self.sizes[rows] = read_headers(images, np.arange(len(rows)))[:, :2]
        for row in rows[self.sizes[rows, 0] == 0].tolist():
            self.fault(row, "it is no image that feedline can read")

    def _watched_files(self, paths: Sequence[str]) -> FileTable:
        files = FileTable.of(paths)
        self._read.append((files, stamp_of(files)))
        return files


def _reordered(masks: RaggedArray, order: Ints) -> NDArray[Any]:
    """As `masks.take(order).flat`, whose indices for all masks at once would take gigabytes."""
    values, done = np.empty(masks.counts[order].sum(), masks.flat.dtype), 0
    for start in range(0, len(order), _MASKS_AT_ONCE):
        part = masks.take(order[start : start + _MASKS_AT_ONCE]).flat
        values[done : done + len(part)] = part
        done += len(part)
    return values


def stamp_of(files: FileTable) -> str:
    """Changes when any of them is edited, which their folder's own times do not show."""
    return digest(files.stamps(np.arange(len(files))))


def numbered_classes(where: str, names: Mapping[int, str]) -> tuple[str, ...]:
    """`classes` for numbers that may have gaps."""
    if odd := [number for number in names if not 0 <= number <= LARGEST_CLASS]:
        raise FormatError(
            f"{where} has a class numbered {odd[0]}, but labels run from 0 to {LARGEST_CLASS:,}. "
            "Number the classes anew."
        )
    return tuple(names.get(number, "unused") for number in range(max(names, default=-1) + 1))


def _id_column(ids: Sequence[int | str]) -> NDArray[np.int64] | Texts:
    if all(isinstance(own, int) and abs(own) < 1 << 63 for own in ids):
        return np.array(ids, np.int64)
    return Texts.pack(map(str, ids))


def _summary(causes: list[str]) -> str:
    more = len(causes) - _CAUSES_SHOWN
    return "; ".join([*causes[:_CAUSES_SHOWN], *[f"and {more:,} more"] * (more > 0)])
