"""Which annotation files make up a split."""

import os
from collections.abc import Callable, Iterable
from functools import partial

from feedline.errors import FormatError
from feedline.formats.discovery.listing import children
from feedline.formats.discovery.splits import (
    choose_split,
    refuse_split,
    split_kind,
    split_word,
    without_split_word,
)
from feedline.formats.discovery.survey import Survey
from feedline.io import fs
from feedline.util.wording import some


def split_of(path: str) -> str | None:
    """The kind of split that the last two parts of a path name."""
    return next(filter(None, map(split_kind, path.split("/")[:-3:-1])), None)


def split_name(survey: Survey, path: str) -> str:
    """The split of a file or folder, as the dataset spells it. Empty if the path names none."""
    parts = survey.relative(path).split("/")
    if fs.is_dir(path):
        return next(filter(split_word, reversed(parts)), "")
    return split_word(parts[-1]) or next(filter(split_word, reversed(parts)), "")


def of_split(survey: Survey, paths: Iterable[str], name_of: Callable[[str], str]) -> list[str]:
    """Those of the split asked for. Any without a split are "other", beside some that have one."""
    groups: dict[str, list[str]] = {}
    for path in paths:
        groups.setdefault(name_of(path) or "other", []).append(path)
    if list(groups) == ["other"]:
        refuse_split(survey.where, survey.split)
        return groups["other"]
    wanted = survey.split
    # "test" means "test2017" and not "test-dev2017", which "val" does not mean either.
    plain = [name for name in groups if name.lower().rstrip("0123456789") == split_word(name)]
    alike = [name for name in plain if wanted and split_kind(name) == split_kind(wanted)]
    if (
        wanted not in groups
        and len(alike) == 1
        and (wanted or "").lower() == split_word(wanted or "")
    ):
        wanted = alike[0]
    return groups[choose_split(survey.where, sorted(groups), wanted)]


def file_of_split(
    survey: Survey, files: list[str], name_of: Callable[[Survey, str], str] = split_name
) -> str:
    """For the formats that have one file for each split."""
    if survey.folder or (len(files) > 1 and survey.split):
        files = of_split(survey, files, partial(name_of, survey))
    elif survey.split != (own := name_of(survey, files[0])):
        refuse_split(survey.where if own else fs.parent(files[0]), survey.split)
    if not all(_is_copy(other, files[0]) for other in files[1:]):
        raise FormatError(
            f"{survey.where} has several annotation files: {some(files)}. Open one by its name. "
            "To join two that have the same classes, write fl.open(first) + fl.open(second)."
        )
    return files[0]


def _is_copy(path: str, original: str) -> bool:
    """In another folder, the same names may lead to other images."""
    is_alike = fs.parent(path) == fs.parent(original) and fs.size(path) == fs.size(original)
    return is_alike and fs.read_bytes(path) == fs.read_bytes(original)


def other_splits(path: str) -> list[str]:
    """The paths that differ from this one only in the split that they name."""
    below: list[str] = []
    for _ in range(2):
        folder, name = fs.parent(path), os.path.basename(path)
        if split_word(name):
            inside = children(folder)
            alike = [
                fs.join(folder, other, *below)
                for other in (*inside.folders, *inside.other_files)
                if other != name and split_word(other)
                if without_split_word(other) == without_split_word(name)
            ]
            return list(filter(fs.exists, alike))
        path, below = folder, [name, *below]
    return []
