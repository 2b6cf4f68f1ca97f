"""CelebA: 40 attributes as -1 or 1, with the splits and the identities in lists of their own."""

import os

from feedline.formats.known import base
from feedline.formats.tables.text import read_table

_ATTRIBUTES, _PARTITION = "list_attr_celeba.(txt|csv)", "list_eval_partition.(txt|csv)"
_SPLITS = {"0": "train", "1": "val", "2": "test"}


def _rows(files: base.Files) -> base.Rows:
    table = read_table(files.path(_ATTRIBUTES), ["image_id"], {})
    names, options = table.columns[0], files.survey.options
    columns: dict[str, list[str]] = {"file": names}
    for title, cells in zip(table.header[1:], table.columns[1:], strict=True):
        columns[title] = ["1" if cell == "1" else "0" for cell in cells]
    if files.has(_PARTITION):
        partition = files.pairs(_PARTITION)
        columns["split"] = [_SPLITS[partition[name]] for name in names]
    if "identity" in (options.get("label"), *options.get("extra", ())):
        identity = files.pairs("identity_CelebA.txt")
        columns["identity"] = [identity[name] for name in names]
    # The uncropped photos have the same names, and the PNG edition another suffix.
    columns["file"] = [os.path.splitext(name)[0] for name in names]
    aligned = (path for path in files.survey.outline if "align" in os.path.basename(path))
    return base.Rows(columns, folder=next(aligned, None))


_LAYOUT = base.KnownLayout("CelebA", _ATTRIBUTES, _rows)
OPTIONS, propose, open_source = base.OPTIONS, _LAYOUT.propose, _LAYOUT.open_source
