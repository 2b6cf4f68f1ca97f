"""Captions in text files beside the images, or in a folder of their own."""

import os
import re

from feedline.data.image_files import CAPTION, ImageFiles
from feedline.errors import ArgumentError, FormatError, NotFoundError
from feedline.formats.discovery.listing import Tree, children, list_tree
from feedline.io import fs
from feedline.io.cache.indexes import Index, Watch, cached_index
from feedline.io.file_reader import FileTable
from feedline.io.file_starts import first_bytes
from feedline.util.texts import Texts

_CAPTION_FOLDERS = re.compile(r"captions?|te?xts?|prompts?", re.IGNORECASE)
# Boxes, points or a class number, as YOLO and others keep them in such files.
_NUMBERS = re.compile(rb"[-+.\de\s,;]+|(\S+\s+)?([-+.\d]+[\s,;]+){4}.*", re.DOTALL)
# With fewer text files than this share of the images, they are notes.
_RARE = 0.05
_SNIFFED = 8


def with_captions(
    source: ImageFiles, where: str, given: object, tree: Tree | None = None
) -> ImageFiles:
    """Adds the captions, if there are any. `given` is `text=`, which may name their folder."""
    if not isinstance(given, str | bool | None):
        raise ArgumentError(f"text= is True, False or the folder of the captions, not {given!r}")
    images = source.files
    tree = tree or list_tree(images.root)
    for root, below in [] if given is False else _places(images, tree, given):
        texts = (tree if root == images.root else list_tree(root)).text_files
        if not given and len(texts) <= _RARE * len(images):
            continue
        index = _matched(images, root, texts, below)
        found = index.facts["found"]
        if given or (found > _RARE * len(images) and not index.facts["are_numbers"]):
            if not given and 2 * found < len(images):
                raise FormatError(
                    f"{where} has a text file for only {found:,} of its {len(images):,} images. "
                    "Pass text=True to take them for captions, and the other images for bad "
                    "samples; or text=False to ignore them."
                )
            if found:
                source.add_files(CAPTION, FileTable.under(root, index.texts["names"]))
                source.faults = index.texts["faults"] if found < len(images) else None
                return source
    if given:
        raise NotFoundError(f"{where} has no .txt file that is named like one of its images")
    return source


def with_captions_beside(source: ImageFiles, where: str, given: object) -> ImageFiles:
    """The same for chosen files. Their common folder may be huge, so two are probed first."""
    images = source.files
    probed = (os.path.splitext(images.path(row))[0] for row in {0, len(images) // 2})
    if given is None and not any(fs.is_file(f"{stem}.txt") for stem in probed):
        return source
    return with_captions(source, where, given)


def _places(images: FileTable, tree: Tree, given: object) -> list[tuple[str, str]]:
    """The folders that may hold the captions, each with the images' folder that it stands for."""
    root, parent = images.root, fs.parent(images.root)
    first = images.names[0].rpartition("/")[0].partition("/")[0]
    if isinstance(given, str):
        named = [(fs.resolve(root, given), first), (fs.resolve(parent, given), "")]
        return [place for place in named if fs.is_dir(place[0])]
    # Without text files, no folder of them can be there.
    inside = filter(_CAPTION_FOLDERS.fullmatch, children(root).folders if tree.text_files else ())
    return [(root, ""), *((fs.join(root, name), first) for name in inside)]


def _matched(images: FileTable, root: str, texts: Texts, below: str) -> Index:
    def build(watch: Watch) -> Index:
        watch(root)
        # Sorted, so that a.txt wins over a.caption.
        by_stem = {os.path.splitext(name)[0]: name for name in texts.tolist()}

        def caption_of(name: str) -> str | None:
            names = (name, name.removeprefix(f"{below}/"))
            stems = (stem for own in names for stem in (os.path.splitext(own)[0], own))
            return next((by_stem[stem] for stem in stems if stem in by_stem), None)

        own = list(map(caption_of, images.names.tolist()))
        found = list(filter(None, own))
        spaced = [fs.join(root, name) for name in found[:: max(len(found) // _SNIFFED, 1)]]
        starts = [start for path in spaced if (start := first_bytes(path, 256).strip())]
        return Index(
            texts={
                # A bad sample's file is never used, but each sample needs one that exists.
                "names": Texts.pack(name or texts[0] for name in own if len(texts)),
                "faults": Texts.pack("" if name else "it has no caption file" for name in own),
            },
            facts={"found": len(found), "are_numbers": all(map(_NUMBERS.fullmatch, starts))},
        )

    return cached_index("captions-1", [root, images.names, texts, below], build)
