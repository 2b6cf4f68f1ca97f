"""The ways to make the split that was asked for from the tables and lists in a folder."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from feedline.data.source import Source
from feedline.errors import FeedlineError, SplitError
from feedline.formats.discovery.listing import children
from feedline.formats.discovery.outline import has_only_role, image_splits
from feedline.formats.discovery.splits import choose_split, is_plain_split_name, split_kind
from feedline.formats.discovery.survey import Survey
from feedline.formats.images import class_folders
from feedline.formats.images.layout import is_generic_name, is_images_name, unwrapped
from feedline.formats.images.mask_folders import mask_folders
from feedline.formats.images.partners import stem
from feedline.formats.tables.summaries import TableSummary, table_summaries
from feedline.io import fs
from feedline.util.wording import some

_NOUNS = {"label": "labels", "text": "captions", "mask": "masks"}


@dataclass
class Reading:
    """One way to make the dataset: which tables to read, and how to pick the split's rows."""

    #: The folder that holds the tables. For a split's own folder, it may be the one above.
    home: Survey
    #: What `table=` calls it.
    name: str
    evidence: str
    weak: bool
    tables: list[str]
    joined: list[str] = field(default_factory=list)
    has_masks: bool = False
    #: Whether class folders have as good a claim, so that the user must choose.
    is_rival: bool = False
    #: The split's rows are told by one of: the tables' column, a list, or the images' folders.
    split: str | None = None
    listed: str | None = None
    list_split: str | None = None
    folders: list[str] = field(default_factory=list)
    #: The split whose table has the class list, where this one has only class folders.
    borrows_from: str | None = None
    refusal: FeedlineError | None = None

    def files(self) -> list[str]:
        return [*self.tables, *self.joined, *filter(None, [self.listed])]

    def borrowed(self, survey: Survey, open_source: Callable[[Survey], Source]) -> Source:
        classes = open_source(replace(self.home, split=self.borrows_from)).classes or ()
        own = class_folders.open_source(survey)
        if not set(own.classes or ()) & set(classes):
            return own
        more = tuple(name for name in own.classes or () if name not in classes)
        return class_folders.open_source(replace(survey, classes=classes + more))


def readings(survey: Survey) -> list[Reading]:
    """The best first."""
    found, name = _Planner(survey).readings(), os.path.basename(survey.paths[0])
    parent = fs.parent(survey.paths[0])
    is_split = not survey.split and split_kind(name) and has_only_role(name)
    if not found and is_split:
        found = _readings_above(survey)
    elif not found and not survey.split and is_images_name(name) and fs.may_scan(parent):
        above = os.path.basename(parent)  # Those of "val/images" may be in "val".
        if split_kind(above) and has_only_role(above):
            found = [own for own in readings(replace(survey, paths=(parent,))) if not own.refusal]
    if not found and not is_split and is_generic_name(name) and fs.may_scan(parent):
        with contextlib.suppress(PermissionError):
            found = _readings_beside(survey)
    return sorted(found, key=lambda reading: reading.weak)


def _readings_above(survey: Survey) -> list[Reading]:
    """The labels of train/, train/train/ and images/train/ are often in train.csv above them."""
    folder, name = survey.paths[0], os.path.basename(survey.paths[0])
    inner_splits = set(map(os.path.basename, image_splits(survey.outline))) - {name}
    if inner_splits or not survey.has_images:
        return []
    parent = fs.parent(folder)
    is_wrapped = os.path.basename(parent) == name or is_images_name(os.path.basename(parent))
    for root in filter(fs.may_scan, [parent, fs.parent(parent)] if is_wrapped else [parent]):
        home = replace(survey, paths=(root,), split=name, narrow=True)
        if found := [own for own in _Planner(home, folder).readings() if not own.refusal]:
            return found
    return []


def _readings_beside(survey: Survey) -> list[Reading]:
    """The labels of a plain images/ are often in labels.csv beside it."""
    folder, inside = survey.paths[0], survey.children
    is_flat = inside.image_count and not inside.folders
    if not is_flat or survey.options.get("label") is False or "text" in survey.options:
        return []
    home = replace(survey, paths=(fs.parent(folder),), narrow=True, images_in=folder)
    planner = _Planner(home, folder)
    # Whoever opens images/ wants neither the masks nor the boxes that lie beside it.
    planner.seen = [
        seen
        for seen in planner.seen
        if not (seen.has_boxes or "mask" in seen.gives)
        and (home.relative(folder) in seen.tops or not seen.tops)
    ]
    is_labelled = any(seen.is_sure or "text" in seen.gives for seen in planner.seen)
    return planner.readings() if is_labelled else []


class _Planner:
    def __init__(self, survey: Survey, only: str | None = None) -> None:
        """`only` is the folder that the user named, to which the rows must keep."""
        self.survey, self.root, self.only = survey, survey.paths[0], only
        self.seen = table_summaries(survey)
        self.split_folders = image_splits(survey.outline) if self.seen else []

    def readings(self) -> list[Reading]:
        wanted = self.survey.split
        useful = [own for own in self.seen if self._gives(own)]
        splits = self._splits(useful)
        if wanted is None and len(splits) > 1:
            return self._refusal(useful, splits)
        own = [seen for seen in self.seen if self._is_of_split(seen)]
        folders = [path for path in self.split_folders if self._is_wanted(os.path.basename(path))]
        folders = [self.only] if self.only else folders
        lists = [] if folders else [seen for seen in own if seen not in useful]
        lists = lists or [
            s for s in self.seen if s not in useful and s.has_split_column and self._has_wanted(s)
        ]
        tables = [seen for seen in useful if seen in own or wanted is None] or [
            seen
            for seen in useful
            if not seen.split and (lists or self._has_wanted(seen) or not splits)
        ]
        if self.only:
            top = self.survey.relative(self.only).partition("/")[0]
            tables = [seen for seen in tables if top in seen.tops]
        try:
            listed = self._chosen_list(lists) if lists and wanted else None
        except SplitError as error:
            return [self._reading(lists[0], False, refusal=error)]
        # A table that may not hold the labels gives way to a list over class folders.
        if listed and listed.folders:
            tables = [seen for seen in tables if seen.is_sure or seen.gives != ["label"]]
        # A copy of a table, or a link to it, is no other way to read the data.
        made: dict[tuple[Any, ...], Reading] = {}
        for seen in tables:
            one = self._of_table(seen, tables, listed, folders)
            is_named = "table" in self.survey.options
            key = seen.content if seen.content and not is_named else one.name
            made.setdefault((key, one.weak, one.split, one.listed, *one.folders), one)
        found = list(made.values())
        if not found and listed:
            split = wanted if listed.has_split_column else None
            return [self._reading(listed, self._has_masks(), split=split)]
        if not found and wanted and not folders and splits:
            return self._refusal(useful, splits)
        return found or self._borrowing(useful, folders)

    def _gives(self, seen: TableSummary) -> bool:
        """Whether it says more about its images than which they are, and than their folders do."""
        if seen.gives != ["label"] or "table" in self.survey.options:
            return bool(seen.gives)
        if isinstance(self.survey.options.get("label"), str | list | tuple):
            return True
        is_asked_for_folders = self.survey.options.get("label") is True and bool(seen.folders)
        # A list of only some of the images keeps its labels, so that all splits get them alike.
        is_part = seen.has_split_column or bool(
            seen.split and self.survey.split and not seen.is_whole
        )
        is_redundant = seen.folders == "equal" and not (is_part and seen.is_sure)
        return not (is_redundant or seen.folders == "unrelated" or is_asked_for_folders)

    def _splits(self, useful: list[TableSummary]) -> list[str]:
        names = [split_kind(os.path.basename(path)) or "" for path in self.split_folders]
        for seen in useful if self.split_folders else self.seen:
            names += [seen.split] if seen.split else seen.splits
        return sorted({split_kind(name) or name: name for name in names}.values())

    def _is_wanted(self, name: str) -> bool:
        wanted = self.survey.split or ""
        kind = split_kind(wanted) if is_plain_split_name(wanted) or self.only else None
        return name.lower() == wanted.lower() or bool(kind and split_kind(name) == kind)

    def _is_of_split(self, seen: TableSummary) -> bool:
        names = stem(seen.paths[0]).split("/")
        is_named = self.survey.split in names and not seen.has_split_column
        return is_named or bool(seen.split and self._is_wanted(seen.split))

    def _has_wanted(self, seen: TableSummary) -> bool:
        is_of_use = bool(seen.gives) or seen.has_split_column
        return is_of_use and any(map(self._is_wanted, seen.splits))

    def _has_masks(self) -> bool:
        return not self.survey.options and bool(self.survey.once(mask_folders))

    def _chosen_list(self, lists: list[TableSummary]) -> TableSummary:
        by_name = {stem(os.path.basename(seen.paths[0])): seen for seen in reversed(lists)}
        # Of ten folds, as DTD has them, the first is the usual one.
        usual = [name for name in by_name if is_plain_split_name(name.removesuffix("1"))]
        has_folds = sum(stem(seen.paths[0]).endswith("1") for seen in self.seen) > 1
        usual = [name for name in usual if has_folds or is_plain_split_name(name)]
        return by_name[
            usual[0] if usual else choose_split(self.survey.where, sorted(by_name), None)
        ]

    def _of_table(
        self,
        seen: TableSummary,
        tables: list[TableSummary],
        listed: TableSummary | None,
        folders: list[str],
    ) -> Reading:
        def rank(own: TableSummary) -> tuple[bool, bool]:
            is_sure = own.is_sure or own.gives != ["label"]
            return is_sure, 2 * own.rows > max(o.rows for o in tables if o.is_sure == own.is_sure)

        is_sure, wanted = rank(seen)[0], self.survey.split
        is_rival = seen.folders == "rival" and not (
            seen.is_sure and (seen.is_whole or seen.has_split_column or bool(seen.split and wanted))
        )
        is_weak = rank(seen) < max(map(rank, tables)) or not (is_sure or is_rival)
        is_weak |= "mask" not in seen.gives and (seen.is_list or not is_sure) and self._has_masks()
        reading = self._reading(seen, is_weak, is_rival=is_rival and seen.gives == ["label"])
        if self.only:
            reading.folders = folders
        if seen.has_split_column or not (
            seen.split or self._is_of_split(seen) or listed or folders
        ):
            reading.split = wanted and (split_kind(wanted) if self.only else wanted)
        elif listed and not self._is_of_split(seen):
            reading.listed = fs.join(self.root, listed.paths[0])
            reading.list_split = wanted if listed.has_split_column else None
            reading.evidence += f", for the images in {listed.paths[0]!r}"
        elif not self._is_of_split(seen):
            reading.folders = folders
        return reading

    def _reading(self, seen: TableSummary, weak: bool, **more: Any) -> Reading:
        gives = " and ".join(_NOUNS[name] for name in seen.gives) or "a list of images"
        paths, joined = ([fs.join(self.root, n) for n in own] for own in (seen.paths, seen.joined))
        evidence = f"{gives} in {some([*seen.paths, *seen.joined], 3)}"
        has_masks = "mask" in seen.gives
        return Reading(self.survey, seen.paths[0], evidence, weak, paths, joined, has_masks, **more)

    def _refusal(self, useful: list[TableSummary], splits: list[str]) -> list[Reading]:
        """For a split that is missing or unknown, unless the tables matter little."""
        defining = useful if self.split_folders else [s for s in self.seen if s.split or s.splits]
        if not defining or self.survey.split in self.survey.children.folders:
            return []
        try:
            choose_split(self.survey.where, splits, self.survey.split)
        except SplitError as error:
            is_sure = not self.split_folders or any(seen.is_sure for seen in useful)
            return [self._reading(defining[0], not is_sure or self._has_masks(), refusal=error)]
        return []

    def _borrowing(self, useful: list[TableSummary], folders: list[str]) -> list[Reading]:
        """val/ may have class folders where the labels of train/ are in a table."""
        of_train = [s for s in useful if s.is_sure and "train" in (s.split, *s.splits)]
        is_plain = not self.survey.options and not self.survey.classes
        if not (of_train and folders and is_plain) or self._is_wanted("train"):
            return []
        if not children(unwrapped(folders[0])).folders:
            return []
        reading = self._reading(of_train[0], False, borrows_from="train")
        return [replace(reading, evidence=f"a folder for each class of {reading.name!r}")]
