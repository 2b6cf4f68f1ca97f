"""The folders of image files that img2dataset writes. Its other outputs are record formats."""

from collections.abc import Iterator

import numpy as np

from feedline.data.image_files import ImageFiles
from feedline.data.source import Source
from feedline.errors import ArgumentError, FormatError
from feedline.formats.discovery.listing import list_tree
from feedline.formats.discovery.splits import refuse_split
from feedline.formats.discovery.survey import Proposal, Survey
from feedline.formats.images.captions import with_captions
from feedline.formats.tars.beside import ParquetBeside
from feedline.io import fs
from feedline.io.file_reader import FileTable
from feedline.util.wording import some

OPTIONS = frozenset({"text", "extra"})


def propose(survey: Survey) -> Iterator[Proposal]:
    folders = survey.children.folders
    first = next(filter(str.isdigit, folders), None)
    if first and f"{first}_stats.json" in survey.children.other_files:
        yield Proposal("numbered folders from img2dataset", survey.paths)


def open_source(survey: Survey) -> Source:
    refuse_split(survey.where, survey.split)
    if not survey.folder or (tree := list_tree(survey.folder)).loose_count or not len(tree.names):
        raise FormatError(f"{survey.where} must hold folders of images, and no image beside them")
    shards = [fs.join(survey.folder, name) for name in tree.folders]
    beside = ParquetBeside(shards, np.append(0, tree.counts.cumsum()), tree.names)
    source = ImageFiles(FileTable.under(survey.folder, tree.names), {})
    source.more = beside
    for name in survey.options.get("extra", ()):
        if name not in beside.names:
            raise ArgumentError(f"extra={name!r} is not among the columns {some(beside.names, 20)}")
        source.add_column(name, beside.column(name))
    return with_captions(source, survey.where, survey.options.get("text"))
