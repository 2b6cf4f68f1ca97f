"""Splits, as file and folder names show them."""

import os
import re
from collections import Counter
from collections.abc import Collection, Sequence

from feedline.errors import SplitError
from feedline.sources import fs
from feedline.sources.wording import some

_KINDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "dev", "eval"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
    "trainval": "trainval",
}
_SHARD = re.compile(r"(.+?)(?:\.(?:tfrecords?|(?:array_)?record|parquet))?[-_]\d+-of-\d+(?:\D.*)?")
# The Hugging Face Hub takes all that precedes such numbers for the name of a split.
_HUB_SHARD = re.compile(r"\w+(\.\w+)*-\d{5}-of-\d{5}.*\..+")


def split_word(name: str) -> str | None:
    """The last word of a file's or folder's name that names a split: "val" in "coco_val2017"."""
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return next((word for word in reversed(words) if word in _KINDS), None)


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
    parent = os.path.basename(common)
    of_shards = _splits_of_shards([os.path.basename(file) for file in files])
    for file in files:
        *folders, name = file[len(common) :].split(os.sep)
        split = next((folder.lower() for folder in folders if is_plain_split_name(folder)), None)
        if split is None and is_plain_split_name(parent) and not split_word(name):
            split = parent.lower()
        split = split or of_shards.get(name) or split_word(name)
        groups.setdefault(split or "other", []).append(file)
    named = groups.keys() - {"other"}
    if len(named) <= 1 and wanted not in of_shards.values() and not any(map(split_word, named)):
        refuse_split(where, wanted)
        return list(files)
    return groups[choose_split(where, sorted(groups), wanted)]


def _splits_of_shards(names: Sequence[str]) -> dict[str, str]:
    """Each set of shards numbered "-00000-of-00008" is a split, so "train_extra" is not "train"."""
    sets = {name: found[1] for name in names if (found := _SHARD.fullmatch(name))}
    words = {title: split_word(title) for title in set(sets.values())}
    uses = Counter(words.values())
    # Outside the Hub, "coco_train.record-00000-of-00008" goes by its word if no other set has it.
    short = {title: word for title, word in words.items() if word and uses[word] == 1}
    return {
        name: title if _HUB_SHARD.fullmatch(name) else short.get(title, title)
        for name, title in sets.items()
    }
