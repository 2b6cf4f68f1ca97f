"""One class list for a table and the dataset's other splits, however those state their classes."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from feedline.data.classes import composed
from feedline.errors import ArgumentError, FormatError
from feedline.formats.discovery.listing import children
from feedline.formats.discovery.outline import has_only_role
from feedline.formats.discovery.splits import split_kind, without_split_word
from feedline.formats.images.class_lists import class_lists
from feedline.formats.images.layout import classes_of_all_splits, splits_beside
from feedline.formats.images.path_labels import classes_in_split
from feedline.formats.tables.columns import choose_columns, class_of_boxes
from feedline.formats.tables.labels import Column
from feedline.formats.tables.paths import image_column, image_columns
from feedline.formats.tables.text import Table
from feedline.io import fs
from feedline.io.cache.indexes import Watch

Classes = tuple[str, ...]


@dataclass(frozen=True)
class ClassList:
    tables: list[Table]
    #: The path of one of their images.
    image: str
    read: Callable[[str], Table]
    watch: Watch
    #: The dataset's folder, where the user named that.
    root: str | None

    def other_tables(self, title: str) -> list[Table]:
        """Those of other splits that share a label with these."""
        found, own_words = [], _words(self.tables, title)
        for path in self._paths_beside():
            with contextlib.suppress(ArgumentError, FormatError):  # test.csv may lack labels.
                table = _with_label_title(self.read(path), title).with_cells(title, class_of_boxes)
                words = _words([table], title)
                if own_words & words or (words and all(map(str.isdigit, own_words | words))):
                    found.append(table)
        return found

    def attributes(self, titles: list[str]) -> Classes:
        """The columns of all splits, since an export may leave out those that are all 0."""
        found = {self.tables[0].path: titles}
        for path in self._paths_beside():
            with contextlib.suppress(ArgumentError, FormatError):
                table = self.read(path)
                if set(own := choose_columns(table, [image_column(table)], {}).label) & set(titles):
                    found[path] = own
        widest_first = sorted(found, key=lambda path: (-len(found[path]), path))
        return tuple(dict.fromkeys(title for path in widest_first for title in found[path]))

    def of_folders(self, names: list[str]) -> tuple[Classes, dict[str, int]] | None:
        """Where the training images lie in class folders: their list, and each name's label."""
        folder = fs.parent(self.image)
        for _ in range(2):
            folder = folder if split_kind(os.path.basename(folder)) else fs.parent(folder)
        splits = splits_beside(folder) if split_kind(os.path.basename(folder)) != "train" else []
        top = len(fs.parent(folder))
        train = next((path for path in splits if split_kind(path[top:]) == "train"), None)
        if train is None:
            return None
        self.watch(train)
        own = classes_in_split(train, [])
        if not set(map(_spelling, own)) & set(map(_spelling, names)):
            return None
        classes = classes_of_all_splits(train, splits, train, own, classes_in_split) or ()
        label_of = {_spelling(name): label for label, name in enumerate(classes)}
        more = [name for name in names if _spelling(name) not in label_of]
        if more and all(map(str.isdigit, more)):
            return None
        label_of |= {_spelling(name): len(classes) + n for n, name in enumerate(more)}
        return (*classes, *more), {name: label_of[_spelling(name)] for name in names}

    def names_of_numbers(self, column: Column) -> Classes | None:
        """From the folders that the rows name, or from a file such as classes.txt."""
        numbers = column.numbers
        if not self.root or numbers is None or numbers.dtype.kind != "i" or numbers.max() < 1:
            return None
        count = int(numbers.max()) + 1
        for names in class_lists([fs.parent(self.tables[0].path), self.root], self.watch):
            if len(names) >= count:
                return names
            if len(names) == count - 1 and numbers.min() == 1:
                return ("unused", *names)
        folders: set[tuple[int, str]] = set()
        for table in column.tables:
            cells = zip(
                table.cells(column.title), table.cells([*image_columns(table), "1"][0]), strict=True
            )
            named = ((label, name.split("/")) for label, name in cells if "/" in name)
            folders |= {(int(label), parts[-2]) for label, parts in named if label.isdecimal()}
        folders = {(label, name) for label, name in folders if not has_only_role(name)}
        name_of = dict(folders)
        if len(folders) == len(name_of) == len(set(name_of.values())) == count:
            return tuple(name_of[label] for label in sorted(name_of))
        return None

    def _paths_beside(self) -> Iterator[str]:
        """val.csv beside train.csv, and val/labels.csv beside train/labels.csv."""
        path = self.tables[0].path
        folder, name = fs.parent(path), os.path.basename(path)
        folders = [folder] * bool(split_kind(name))
        if split_kind(split := os.path.basename(folder)) and fs.may_scan(
            parent := fs.parent(folder)
        ):
            self.watch(parent)
            named = filter(split_kind, children(parent).folders)
            alike = (n for n in named if without_split_word(n) == without_split_word(split))
            folders = [fs.join(parent, own) for own in alike]
        for own in filter(fs.may_scan, folders):
            self.watch(own)
            for other in children(own).other_files:
                is_alike = (own != folder or split_kind(other)) and _are_alike(name, other)
                if is_alike and all(fs.join(own, other) != table.path for table in self.tables):
                    yield fs.join(own, other)


def _with_label_title(table: Table, title: str) -> Table:
    """Another split's table may call its labels something else."""
    if table.find(title) is not None:
        return table
    chosen = choose_columns(table, [image_column(table)], {})
    own = chosen.label if chosen.is_sure and len(chosen.label) == 1 else []
    return replace(table, header=[title if name in own else name for name in table.header])


def _are_alike(one: str, other: str) -> bool:
    """places_val.txt is like places_train_all.txt, but cats_val.csv not like dogs_train.csv."""
    (ours, suffix), (theirs, own) = (os.path.splitext(without_split_word(n)) for n in (one, other))
    if not suffix:  # All that is left of "val.csv" is ".csv".
        ours, suffix = "", ours
    if not own:
        theirs, own = "", theirs
    ours, theirs = (re.sub(r"[\W_]", "", name) for name in (ours, theirs))
    return suffix == own and (ours in theirs or theirs in ours)


def _spelling(name: str) -> str:
    """The folder "00012" is the class 12."""
    return name.lstrip("0") if name.isdigit() else composed(name)


def _words(tables: list[Table], title: str) -> set[str]:
    return set(re.findall(r"\w+", " ".join({cell for t in tables for cell in t.cells(title)})))
