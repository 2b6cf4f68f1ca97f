"""The top levels of a dataset's folder, where its tables, lists and annotation files lie."""

import os
import re
from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass

from feedline.formats.discovery.listing import read_folder
from feedline.formats.discovery.splits import is_plain_split_name, split_kind
from feedline.io import fs
from feedline.io.cache.indexes import Index, Watch, cached_index
from feedline.util.wording import words_of

_ROLE_WORDS = re.compile(
    r"(jpe?g|png)?(images?|imgs?)|jpe?g|png|data|meta(data)?|ann?os?|ann|annotations?|labels?"
    r"|lists?|splits?|sets?|masks?|segs?|segmentations?|gts?|truth|trimaps?|devkit|captions?|xmls?"
)
_MAX_DEPTH, _MAX_FOLDERS = 5, 256
# More sibling folders than this are classes or scenes, and more files of a kind are sidecars or
# shards. Both are all alike, so a few stand for the rest.
_MAX_SIBLINGS, _MAX_OF_A_SUFFIX = 8, 100
_SAMPLED_IMAGES = 32
# In a large folder, image_7.png and mask_7.png sort far apart, so each start is sampled too.
_PAIRED_STARTS = ("image", "img", "mask", "Mask", "label", "seg")


@dataclass(frozen=True)
class Folder:
    """The names directly in a folder, sorted."""

    folders: list[str]
    #: Those that are no images, up to 100 for each suffix.
    files: list[str]
    #: How many of those there are with each suffix, such as ".txt".
    suffixes: Counter[str]
    image_count: int
    #: A sample of their names: the first few.
    images: list[str]


Outline = dict[str, Folder]


def has_role(name: str) -> bool:
    """Whether a folder's name says what it is for, as "train_images" does and "cat" does not."""
    return bool(split_kind(name)) or any(map(_ROLE_WORDS.fullmatch, words_of(name)))


def has_only_role(name: str) -> bool:
    """Whether it says nothing else, so that it is part of a dataset and not one of its own."""
    words = words_of(name)
    return bool(words) and all(split_kind(word) or _ROLE_WORDS.fullmatch(word) for word in words)


def outline(root: str, split: str | None, narrow: bool) -> Outline:
    def build(watch: Watch) -> Index:
        # Not the whole paths, which would lose what kind of storage they are on.
        found = _walk(root, split_kind(split or ""), narrow, watch)
        return Index(facts={"folders": [[parts, vars(folder)] for parts, folder in found]})

    index = cached_index("outline-2", [root, split_kind(split or ""), narrow], build)
    return {
        fs.join(root, *parts): Folder(**own | {"suffixes": Counter(own["suffixes"])})
        for parts, own in index.facts["folders"]
    }


def _walk(
    root: str, wanted: str | None, narrow: bool, watch: Watch
) -> Iterator[tuple[list[str], Folder]]:
    pending = deque[list[str]]([[]])
    seen, count = fs.identities_above(root) - {fs.identity(root)}, 0
    while pending and count < _MAX_FOLDERS:
        path = fs.join(root, *(parts := pending.popleft()))
        if (parts and not fs.may_scan(path)) or (identity := fs.identity(path)) in seen:
            continue
        seen.add(identity)
        watch(path)
        folders, images, others = read_folder(path, keep=True)
        yield parts, _summary(folders, images, [entry.name for entry in others])
        count += 1

        named = list(filter(has_role, folders))
        if len(named) > 8 * _MAX_SIBLINGS:  # Such as a folder for each sample, called "img_0001".
            named = named[:1]
        unnamed = [name for name in folders if not has_role(name)]
        in_other_split = wanted and {split_kind(part) for part in parts} - {None, wanted}
        if narrow and not parts:
            named, unnamed = list(filter(has_only_role, named)), []
        elif in_other_split or len(unnamed) > _MAX_SIBLINGS:
            unnamed = unnamed[:1]
        if len(parts) < _MAX_DEPTH:
            pending += ([*parts, name] for name in sorted(named + unnamed))


def _summary(folders: list[str], images: list[str], others: list[str]) -> Folder:
    suffixes, files = Counter[str](), []
    for name in sorted(others):
        suffixes[suffix := os.path.splitext(name)[1].lower()] += 1
        if suffixes[suffix] <= _MAX_OF_A_SUFFIX:
            files.append(name)
    sampled = images[:_SAMPLED_IMAGES]
    for start in _PAIRED_STARTS:
        first = bisect_left(images, start)
        sampled += (own for own in images[first : first + _SAMPLED_IMAGES] if own.startswith(start))
    return Folder(folders, files, suffixes, len(images), sorted(set(sampled)))


def below(listed: Outline, top: str) -> Iterator[tuple[str, Folder]]:
    """A folder of the outline and those in it."""
    start = os.path.join(top, "")
    return ((path, own) for path, own in listed.items() if f"{path}/".startswith(start))


def shows_images(listed: Outline, top: str) -> bool:
    return any(folder.image_count for _, folder in below(listed, top))


def image_splits(listed: Outline) -> list[str]:
    """The topmost folders of images that are splits. A class may be called "train" too."""
    found: list[str] = []
    for path, folder in listed.items():
        if any(f"{path}/".startswith(f"{split}/") for split in found):
            continue
        named = [n for n in folder.folders if fs.join(path, n) in listed and split_kind(n)]
        kinds = {split_kind(name) for name in named if is_plain_split_name(name)}
        classes = (fs.join(path, name) for name in folder.folders if not has_role(name))
        if not named:
            continue
        if len(kinds) > 1 or len(named) > sum(
            own not in listed or shows_images(listed, own) for own in classes
        ):
            inner = (fs.join(path, name) for name in named)
            found += (own for own in inner if shows_images(listed, own))
    return found
