"""What these layouts share: each turns its files into the columns of a table."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from feedline.data.classes import read_names
from feedline.data.image_files import ImageFiles
from feedline.data.source import Source
from feedline.errors import FormatError
from feedline.formats.discovery.splits import split_kind
from feedline.formats.discovery.survey import Proposal, Survey
from feedline.formats.known.matlab import read_variables
from feedline.formats.tables.reader import TableReader
from feedline.formats.tables.source import check_options, open_tables
from feedline.formats.tables.text import Table
from feedline.io.cache.indexes import Watch

OPTIONS = frozenset({"label", "extra", "missing"})


class Rows(NamedTuple):
    #: "file", and perhaps "label", "split" and others. A file's name may lack its first folders.
    columns: Mapping[str, Sequence[Any]]
    classes: Sequence[str] | None = None
    #: The folder that holds the images, if others have files of the same names.
    folder: str | None = None


@dataclass(frozen=True)
class Files:
    """Reads a dataset's own files by name, wherever the survey saw them."""

    survey: Survey
    watch: Watch

    def path(self, pattern: str) -> str:
        if not (found := self.survey.find(pattern)):
            raise FormatError(f"{self.survey.where} lacks the file {pattern}. Download it too.")
        self.watch(found[0])
        return found[0]

    def has(self, pattern: str) -> bool:
        return bool(self.survey.find(pattern))

    def pairs(self, pattern: str) -> dict[str, str]:
        """From the first word of each line to the rest of it."""
        lines = (
            line.replace(",", " ", 1).split(None, 1) for line in read_names(self.path(pattern))
        )
        return {line[0]: line[-1] for line in lines if not line[0].startswith("#")}

    def matlab(self, pattern: str) -> dict[str, Any]:
        return read_variables(self.path(pattern))


@dataclass(frozen=True)
class KnownLayout:
    title: str
    #: Matches the name of a file that only this dataset has.
    marker: str
    rows: Callable[[Files], Rows]

    def propose(self, survey: Survey) -> Iterator[Proposal]:
        if (found := survey.find(self.marker)) and survey.has_images:
            # With label=True, the user asks for the names of the folders.
            weak = survey.options.get("label") is True
            yield Proposal(f"{self.title}, by {survey.relative(found[0])}", survey.paths, weak=weak)

    def open_source(self, survey: Survey, lists: Survey | None = None) -> Source:
        """`lists` is the folder with the dataset's own files, if `survey` does not show them."""
        check_options(survey.options)
        home = lists or survey

        def build(watch: Watch, warn: Callable[[str], None]) -> ImageFiles:
            for path in [*survey.outline, *home.outline]:
                watch(path)
            marker = (files := Files(home, watch)).path(self.marker)
            try:
                columns, classes, folder = self.rows(files)
            except (LookupError, ValueError, TypeError) as error:
                if isinstance(error, FormatError):
                    raise
                raise FormatError(
                    f"the files beside {marker} do not fit together as those of {self.title} do "
                    f"({error!r}). Download them again, or pass format='folder'."
                ) from None
            cells = [list(map(str, column)) for column in columns.values()]
            table = Table(marker, list(columns), list(range(1, len(cells[0]) + 1)), cells)
            own = replace(survey, options={"image": "file", "label_sep": "", **survey.options})
            if classes and not survey.classes and "label" not in survey.options:
                own = replace(own, classes=tuple(classes))
            reader = TableReader(own, watch, warn, folder or survey.folder)
            is_one_split = folder and split_kind(os.path.basename(folder))
            source = reader.source([table], None if is_one_split else survey.split)
            source.label_origin = f"the lists of {self.title}" * ("label" in source.fields)
            return source

        return open_tables(survey, [[*survey.paths, *home.paths], self.title], build)
