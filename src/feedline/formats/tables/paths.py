"""Finding the files that a table's rows name."""

import glob
import os
import re
import unicodedata

from feedline.errors import FormatError, NotFoundError
from feedline.formats.discovery.listing import children, has_image_suffix
from feedline.formats.tables.text import Table, plain
from feedline.io import fs
from feedline.io.cache.indexes import Watch
from feedline.io.remote.credentials import Address, scheme_of
from feedline.io.urls.typed import shown
from feedline.util.wording import some

IMAGE_TITLES = (
    *("imagepath", "imgpath", "filepath", "filepaths", "path", "imagefile", "filename", "file"),
    *("image", "img", "imagename", "imgname", "fname", "imageid", "imgid", "id", "name"),
)
_FIELD = re.compile(r"\{([^{}]*?)(?::0([0-9]{1,2})d?)?\}")


def template_columns(template: str) -> list[str]:
    """The columns that a value of `image=` or `mask=` uses."""
    return [name for name, _ in _FIELD.findall(template)] or [template]


def image_column(table: Table) -> str:
    """The column of file names, or else the one most likely to hold ids."""
    columns = dict(zip(table.header, table.columns, strict=True))
    of_files = [title for title, cells in columns.items() if any(map(has_image_suffix, cells[:20]))]
    known = [t for name in IMAGE_TITLES for t in of_files or columns if plain(t) == name]
    if known or len(of_files) == 1:
        return (known or of_files)[0]
    raise FormatError(
        f"{table.path}: it is not clear which column names the images. It has "
        f'{some(table.header, 30)}. Pass image="column", or a template such as "train/{{id}}.jpg".'
    )


def file_paths(table: Table, template: str, watch: Watch) -> list[str | None]:
    """The absolute path of each row's file, or None where there is none."""
    folder, names = fs.parent(table.path), row_names(table, template)
    _require_reachable(table, names)
    watch(folder)
    watched: set[str] = set()

    def find(base: str, name: str) -> str | None:
        # A list made on macOS spells accents as characters of their own.
        forms = (unicodedata.normalize(form, name) for form in ("NFC", "NFD"))
        for spelling in [name] if name.isascii() else [name, *forms]:
            path = fs.resolve(base, spelling.replace("\\", "/"))
            if (parent := fs.parent(path)) not in watched:
                watched.add(parent)
                watch(parent)
            if fs.is_file(path):
                return path
        return None

    spaced = names[:: max(len(names) // 16, 1)]
    bases = [folder]
    if not any(find(folder, name) for name in spaced):
        bases = [fs.join(folder, name) for name in children(folder).folders]
        bases = [base for base in bases if any(find(base, name) for name in spaced)]
        own = os.path.splitext(table.path)[0]  # train.csv goes with train/.
        bases = [base for base in bases if base == own] or bases
    if len(bases) != 1:
        raise NotFoundError(
            f"{table.place(0)}: there is no file {names[0]!r} in {folder}. "
            + _template_hint(folder, template, names[0])
        )
    fs.expect_names(bases[0], names)
    return [find(bases[0], name) for name in names]


def _require_reachable(table: Table, names: list[str]) -> None:
    """An index holds names on one kind of storage, and never a credential."""
    for row, name in enumerate(names):
        if "://" not in name or not (scheme := scheme_of(name)):
            continue
        if Address.of(name).whole() != Address.of(name).url:
            cause = "has a password or a query"
        elif scheme != scheme_of(table.path):
            cause = "lies on another kind of storage than the table"
        else:
            continue
        raise FormatError(
            f"{table.place(row)}: the URL {shown(name)!r} {cause}. Read the table yourself, and "
            "pass its columns as lists: fl.open(urls, label=labels)."
        )


def row_names(table: Table, template: str) -> list[str]:
    if table.find(template) is not None or not _FIELD.search(template):
        return table.cells(template)
    columns = {name: table.cells(name) for name in template_columns(template)}

    def fill(row: int) -> str:
        return _FIELD.sub(lambda field: columns[field[1]][row].zfill(int(field[2] or 0)), template)

    return [fill(row) for row in range(len(table.lines))]


def _template_hint(folder: str, template: str, name: str) -> str:
    if _FIELD.search(template):
        return f"The template {template!r} is relative to the table's folder."
    example = f"images/{{{template}}}" + ("" if has_image_suffix(name) else ".jpg")
    if name and "/" not in name:
        for pattern in (
            f"{where}{glob.escape(name)}{end}" for where in ("", "*/") for end in ("", ".*")
        ):
            if matches := sorted(filter(has_image_suffix, fs.glob(folder, pattern))):
                inner, file = os.path.split(matches[0])
                example = os.path.join(inner, f"{{{template}}}{file[len(name) :]}")
                break
    return f'Paths are relative to the table; a template completes them: image="{example}".'
