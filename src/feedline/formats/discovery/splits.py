"""Splits, as file and folder names show them."""

import os
import re
from collections.abc import Collection, Sequence

from feedline.errors import SplitError
from feedline.io import fs
from feedline.util.wording import some, words_of

_KINDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "dev", "eval"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
    "trainval": "trainval",
}
_SHARD = re.compile(r"(.+?)(?:\.(?:tfrecords?|(?:array_)?record|parquet))?[-_]\d+-of-\d+(?:\D.*)?")
# The Hugging Face Hub takes all that precedes such numbers for the name of a split.
_HUB_SHARD = re.compile(r"\w+(\.\w+)*-\d{5}-of-\d{5}.*\..+")
_HUB_PLACE = re.compile(r"^hf://|/data/[^/]*$|\.parquet$")


def split_word(name: str) -> str | None:
    """The last word of a file's or folder's name that names a split: "val" in "coco_val2017"."""
    return next((word for word in reversed(words_of(name)) if word in _KINDS), None)


def split_kind(name: str) -> str | None:
    """The same, with the spellings of one split made equal: "val" gives "validation"."""
    return _KINDS.get(split_word(name) or "")


def without_split_word(name: str) -> str:
    return name.lower().replace(split_word(name) or "", "")


def is_plain_split_name(name: str) -> bool:
    return name.lower() in _KINDS


def choose_split(where: str, splits: Collection[str], wanted: str | None) -> str:
    """The one of `splits` that the user means: "validation" finds "val", "train" "train2017"."""
    names = tuple(splits)
    if wanted is None:
        if len(names) == 1:
            return names[0]
        raise SplitError(f"{where} has the splits {some(names)}. Choose one with split=.", names)
    if wanted in names:
        return wanted
    alike = [name for name in names if name.lower() == wanted.lower()]
    if not alike and is_plain_split_name(wanted):
        alike = [name for name in names if split_kind(name) == split_kind(wanted)]
    if len(alike) == 1:
        return alike[0]
    raise SplitError(f"{where} has no split {wanted!r}. It has {some(names)}.", names)


def refuse_split(where: str, wanted: str | None) -> None:
    """For data without splits, which may still be asked for the one in its own name."""
    if wanted is None:
        return
    if is_plain_split_name(wanted) and split_kind(wanted) == split_kind(os.path.basename(where)):
        return
    raise SplitError(
        f"{where} has no splits, so no {wanted!r}. Leave split= out; "
        "data.split(0.1) sets a tenth aside for validation."
    )


def files_of_split(where: str, files: Sequence[str], wanted: str | None) -> list[str]:
    """The files of one split, told from a folder above them or else from their own names.

    Files that name no split form the split "other" when they lie beside some that do.
    """
    groups: dict[str, list[str]] = {}
    common = fs.common_folder(files)
    parent = os.path.basename(common).lower()
    in_split_folder = is_plain_split_name(parent)
    # The name of each file's set of shards: "cats" for "cats-00000-of-00008.tar".
    sets = {file: found[1] for file in files if (found := _SHARD.fullmatch(os.path.basename(file)))}
    apart = set() if in_split_folder else _sets_that_are_splits(files, set(sets.values()))
    for file in files:
        *folders, name = file[len(common) :].split(os.sep)
        split = next((folder.lower() for folder in folders if is_plain_split_name(folder)), None)
        split = split or (sets[file] if sets.get(file) in apart else split_word(name))
        groups.setdefault(split or (parent if in_split_folder else "other"), []).append(file)
    if wanted not in groups and wanted in sets.values():
        return [file for file, name in sets.items() if name == wanted]
    if len(groups) == 1 and not any(map(split_word, groups)) and wanted not in sets.values():
        refuse_split(where, wanted)
        return list(files)
    return groups[choose_split(where, sorted(groups), wanted)]


def _sets_that_are_splits(files: Sequence[str], sets: set[str]) -> set[str]:
    """Of the sets of shards with these names, those that are splits under their whole name.

    In the Hub's layout, all are. Elsewhere "cats_train" and "dogs_train" are both "train", but
    "train_extra" beside "train" is not, and neither is "holdout".
    """
    names = [os.path.basename(file) for file in files] if sets else []
    if all(map(_HUB_SHARD.fullmatch, names)) and all(map(_HUB_PLACE.search, files)):
        return sets
    if not any(map(split_word, names)):
        return set()
    worded = set(filter(split_word, sets))

    def extends_another(name: str) -> bool:
        parts = (other for other in worded if other != name and other in name)
        return any(re.search(rf"(\b|_){re.escape(part)}(\b|_)", name) for part in parts)

    return (sets - worded) | set(filter(extends_another, worded))
