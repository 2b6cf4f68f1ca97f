"""The Parquet files that img2dataset writes beside its shards: 00000.parquet for 00000.tar."""

import contextlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from feedline.data.fetched import Column
from feedline.errors import FormatError, MissingExtraError
from feedline.formats.columnar.table import ParquetTable, column_of
from feedline.formats.records.columns import Checked, cached_column
from feedline.io import fs
from feedline.io.arena import Indices
from feedline.util.texts import Texts


@dataclass(frozen=True)
class ParquetBeside:
    #: Tars or folders, and the number of the first sample of each.
    shards: Sequence[str]
    bounds: Indices
    #: Each sample's name, which up to its first dot is the `key` of its row.
    keys: Texts

    @cached_property
    def names(self) -> Sequence[str]:
        """Of the columns. There are none unless every shard has such a file."""
        with contextlib.suppress(FormatError, MissingExtraError):
            if fs.is_file(self._files[0]) and all(fs.each(fs.is_file, self._files)):
                names: list[str] = ParquetTable(self._files[:1]).schema.names
                return names if "key" in names else ()
        return ()

    def column(self, name: str) -> Column:
        def read() -> Checked:
            return self._joined(name), np.zeros(0, bool)

        return cached_column([*self.shards, *self._files], ["beside", name, self.bounds], read)[0]

    @cached_property
    def _files(self) -> list[str]:
        stems = (re.sub(r"(\.tar)?\.\w+$", "", os.path.basename(path)) for path in self.shards)
        places = zip(map(fs.parent, self.shards), stems, strict=True)
        return [fs.join(folder, f"{stem}.parquet") for folder, stem in places]

    def _joined(self, name: str) -> Column:
        """By key, since a download that failed has a row and no sample."""
        import pyarrow as pa
        import pyarrow.compute as pc

        pieces, spans = [], pairwise(self.bounds.tolist())
        columns = ParquetTable(self._files).of_each_file(["key", name])
        for path, (first, end), (keys, values) in zip(self._files, spans, columns, strict=True):
            names = self.keys.take(np.arange(first, end))
            own = [sample.rpartition("/")[2].partition(".")[0] for sample in names]
            rows = pc.index_in(pa.array(own, pa.string()), keys.cast(pa.string()))
            if rows.null_count:
                lost = own[rows.to_pylist().index(None)]
                raise FormatError(
                    f"{path} has no row for the sample {lost!r} of the shard beside it"
                )
            pieces.append(values.take(rows))
        return column_of(pieces)
