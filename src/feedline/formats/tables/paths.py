"""Finding the files that a table's rows name."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from urllib.parse import unquote

from feedline.data.classes import composed
from feedline.errors import FormatError, NotFoundError
from feedline.formats.discovery.listing import children, holds_images, list_tree
from feedline.formats.discovery.outline import has_only_role
from feedline.formats.discovery.splits import split_kind
from feedline.formats.images.layout import is_images_name, is_masks_name
from feedline.formats.tables.text import Table, has_image_name, plain
from feedline.io import fs
from feedline.io.cache.indexes import Watch
from feedline.io.remote.credentials import Address, scheme_of
from feedline.io.urls.typed import shown
from feedline.util.wording import some

IMAGE_TITLES = (
    *("imagepath", "imgpath", "filepath", "filepaths", "path", "imagefile", "filename", "file"),
    *("image", "img", "imagename", "imgname", "fname", "imageid", "imgid", "id", "name"),
)
_ID_TITLE = re.compile(r"im(age|g)|file|path|name|photo|^id|id$|^key$")
_FIELD = re.compile(r"\{([^{}]*?)(?::0([0-9]{1,2})d?)?\}")
_PROBED_ROWS = 16


def template_columns(template: str) -> list[str]:
    """The columns that a value of `image=` or `mask=` uses."""
    return [name for name, _ in _FIELD.findall(template)] or [template]


def image_columns(table: Table) -> list[str]:
    """The columns that may name the images, the most likely first. Those of file names win."""
    columns = dict(zip(table.header, table.columns, strict=True))
    of_files = [title for title, cells in columns.items() if has_image_name(cells[:20])]
    of_files = [title for title in of_files if not is_masks_name(title)] or of_files
    known = [t for name in IMAGE_TITLES for t in of_files or columns if plain(t) == name]
    like_ids = [title for title in columns if title == "1" or _ID_TITLE.search(plain(title))]
    if of_files:
        found = known or of_files * (len(of_files) == 1 or of_files[0] == "1")
        urls = [title for title in of_files if _is_elsewhere(table, columns[title][0])]
        # Downloads may be named in another column, or after their ids.
        more = [title for title in (*of_files, *like_ids) if title not in urls] if urls else []
        return list(dict.fromkeys(found + more))
    if known or like_ids:
        return list(dict.fromkeys(known + like_ids))
    # In any other table, and among numbers, the names of files could match by chance.
    is_of_labels = (
        split_kind(table.name) or "label" in " ".join([table.name, *table.header]).lower()
    )
    has_words = all(re.search(r"[^\d.]", cell) for cell in table.columns[0][:20])
    return table.header[:1] if is_of_labels and has_words else []


def image_column(table: Table) -> str:
    if found := image_columns(table):
        return found[0]
    raise FormatError(
        f"{table.path}: it is not clear which column names the images. It has "
        f'{some(table.header, 30)}. Pass image="column", or a template such as "train/{{id}}.jpg".'
    )


def row_names(table: Table, template: str) -> list[str]:
    if table.find(template) is not None or not _FIELD.search(template):
        return table.cells(template)
    columns = {name: table.cells(name) for name in template_columns(template)}

    def fill(row: int) -> str:
        return _FIELD.sub(lambda field: columns[field[1]][row].zfill(int(field[2] or 0)), template)

    return [fill(row) for row in range(len(table.lines))]


class FileFinder:
    """Looks where a name leads from its table, or else through the listing of the dataset.

    There a name may lack its first folders or its suffix, or have the folders of another machine.
    """

    def __init__(self, watch: Watch, root: str | None = None) -> None:
        """Without `root`, the dataset is the table's folder, or the one above a "labels" folder."""
        self.watch, self.root = watch, root
        #: The only folder to search, if not the whole dataset.
        self.within: str | None = None
        self._watched: set[str] = set()
        self._endings: dict[tuple[str, int], dict[str, list[str]]] = {}
        self._loose: dict[tuple[str, ...], dict[str, list[str]]] = {}

    def image_column(self, table: Table) -> str | None:
        """The first that names some files."""
        spaced = table.spaced(_PROBED_ROWS)
        return next((t for t in image_columns(table) if any(self.find(spaced, t))), None)

    def require(self, table: Table, template: str, is_image: bool = True) -> list[str | None]:
        """Like `find`, but at least one of the files must exist."""
        if any(found := self.find(table, template, is_image)):
            return found
        _require_reachable(table, row_names(table, template))
        raise NotFoundError(
            f"{table.place(0)}: there is no file {row_names(table, template)[0]!r} in or below "
            f"{self.dataset(table)}. Paths are relative to the table, and a template completes "
            'them, as in image="../images/{id}.jpg".'
        )

    def find(self, table: Table, template: str, is_image: bool = True) -> list[str | None]:
        """The absolute path of each row's file, or None where there is none."""
        names = row_names(table, template)
        if not (any(names) and all(_is_elsewhere(table, name) for name in names if name)):
            _require_reachable(table, names)
            return self._find(table, template, names, is_image)
        # Downloads of the URLs. A file that several URLs could have made is that of none.
        own = [unquote(re.split("[?#]", url)[0].rpartition("/")[2]) for url in names]
        paths = self._find(table, template, [os.path.basename(name) for name in own], is_image)
        claims = Counter(path for path, _ in set(zip(paths, names, strict=True)))
        return [path if claims[path] == 1 else None for path in paths]

    def _find(
        self, table: Table, template: str, names: list[str], is_image: bool
    ) -> list[str | None]:
        folder, names = fs.parent(table.path), [name.replace("\\", "/") for name in names]
        spaced = names[:: max(len(names) // _PROBED_ROWS, 1)]
        if any(self._as_written(folder, name) for name in spaced):
            fs.expect_names(folder, names)
            return [self._as_written(folder, name) for name in names]
        for scopes in self._scopes(table):
            if any(self._matches(table, scopes, name) for name in spaced):
                matches = [self._matches(table, scopes, name) for name in names]
                return _Choice(table, template, self.dataset(table), is_image).of(matches)
        for scopes in self._scopes(table):
            if matches := self._loose_matches(scopes, names):
                return _Choice(table, template, self.dataset(table), is_image).of(matches)
        return [None] * len(names)

    def _loose_matches(self, scopes: list[str], names: list[str]) -> list[list[str]]:
        """For files that were converted to another suffix, and ids that lost their leading zeros.

        Such names may match by chance, so nearly all must match, and only one file of a split.
        """
        if (key := tuple(scopes)) not in self._loose:
            self._loose[key] = defaultdict(list)
            for scope in scopes:
                for name in list_tree(scope, self.watch).names.tolist():
                    self._loose[key][_loose_name(name)].append(fs.join(scope, name))
        matches = [self._loose[key].get(_loose_name(name), []) for name in names]
        for paths in matches[:_PROBED_ROWS]:
            kinds = {tuple(filter(None, map(split_kind, path.split("/")[:-1]))) for path in paths}
            if len(kinds) < len(paths):
                return []
        return matches if sum(map(bool, matches)) >= 0.9 * len(names) else []

    def _as_written(self, folder: str, name: str) -> str | None:
        # A list made on macOS spells accents as characters of their own.
        forms = (unicodedata.normalize(form, name) for form in ("NFC", "NFD"))
        for spelling in [name] if name.isascii() else [name, *forms]:
            if "\0" not in spelling and name:
                path = fs.resolve(folder, spelling)
                if (parent := fs.parent(path)) not in self._watched:
                    self._watched.add(parent)
                    self.watch(parent)
                if fs.is_file(path):
                    return path
        return None

    def dataset(self, table: Table) -> str:
        """The folder that holds the table and its images."""
        if self.root:
            return self.root
        folder = fs.parent(table.path)
        for _ in range(2):  # As from ImageSets/Main.
            above = fs.parent(folder)
            names = (os.path.basename(folder), os.path.basename(above))
            if any(map(has_only_role, names)) and fs.may_scan(above) and not holds_images(folder):
                folder = above
        return folder

    def _scopes(self, table: Table) -> list[list[str]]:
        """The folders to list, in turn. The near ones spare the listing of the other splits."""
        if self.within:
            return [[self.within]]
        root, folder = self.dataset(table), fs.parent(table.path)
        self.watch(root)
        kind = table_split(table.path, root)
        own = [fs.join(root, n) for n in children(root).folders if kind and split_kind(n) == kind]
        is_inside = f"{folder}/".startswith(f"{root}/") and folder != root
        return [scopes for scopes in ([folder] * is_inside, own, [root]) if scopes]

    def _matches(self, table: Table, scopes: list[str], name: str) -> list[str]:
        """The files whose path ends in the name, or else those whose path the name ends in."""
        parts = [part for part in composed(name).split("/") if part not in ("", ".", "..")]
        for skipped in range(len(parts)):
            ending, count = "/".join(parts[skipped:]), len(parts) - skipped
            found: list[str] = []
            for scope in scopes:
                own = self._by_ending(scope, count).get(ending, [])
                if skipped and own:
                    above = scope[len(self.dataset(table)) :].count("/")
                    own = [path for path in own if above + path.count("/") + 1 == count]
                found += (fs.join(scope, path) for path in own)
            if found:
                return found
        return []

    def _by_ending(self, scope: str, count: int) -> dict[str, list[str]]:
        """The images below a folder, by the last parts of their paths, with and without suffix."""
        if (scope, count) not in self._endings:
            found = self._endings[scope, count] = defaultdict(list)
            watch = self.watch if (scope, 0) not in self._endings else lambda path: None
            self._endings[scope, 0] = {}
            for name in list_tree(scope, watch).names.tolist():
                ending = composed("/".join(f"{scope}/{name}".rsplit("/", count)[1:]))
                for key in {ending, os.path.splitext(ending)[0]}:
                    found[key].append(name)
        return self._endings[scope, count]


def _loose_name(path: str) -> str:
    name = re.sub(r"\.([A-Za-z]\w{1,4}|0)$", "", path.rpartition("/")[2])
    return name.lstrip("0") or "0" if name.isdigit() else name


def table_split(path: str, root: str) -> str | None:
    """The kind of split that a table's name states, or else a folder between it and the root."""
    name = os.path.basename(path)
    if re.search(r"train[\W_]?val", name, re.IGNORECASE):
        return "trainval"
    parts = path[len(root) :].split("/") if path.startswith(f"{root}/") else [name]
    return next(filter(None, map(split_kind, reversed(parts))), None)


class _Choice:
    """Picks each row's file where several folders have one of that name."""

    def __init__(self, table: Table, template: str, root: str, is_image: bool) -> None:
        self.table, self.template, self.root, self.is_image = table, template, root, is_image
        self.kinds = [table_split(table.path, root) or "train", None, "train"]

    def of(self, matches: list[list[str]]) -> list[str | None]:
        chosen: list[str | None] = [paths[0] if paths else None for paths in matches]
        lost = Counter[str]()
        for row, paths in enumerate(matches):
            if len(paths) > 1:
                chosen[row], losers = self._best(row, paths)
                lost.update(map(fs.parent, losers))
        # A file that train/ lacks is missing, and not the one of that name in test/.
        won = Counter(map(fs.parent, filter(None, chosen))) if lost else lost
        wrong = {folder for folder in lost if lost[folder] > won[folder]}
        return [None if wrong and path and fs.parent(path) in wrong else path for path in chosen]

    def _best(self, row: int, paths: list[str]) -> tuple[str, list[str]]:
        cells = {column[row] for column in self.table.columns}
        cells |= set(filter(None, map(split_kind, cells)))
        folders = {path: path[len(self.root) :].split("/")[1:-1] for path in paths}
        # As with the row "7.jpg,cat" and the file cat/7.jpg.
        named = {p: sum(bool({n, split_kind(n)} & cells) for n in folders[p]) for p in paths}
        ranks = {p: self._rank(folders[p]) for p in paths if named[p] == max(named.values())}
        best = [path for path, rank in ranks.items() if rank == min(ranks.values())]
        if len(best) > 1 and len({fs.read_bytes(path) for path in best[:2]}) > 1:
            template = self.template if "{" in self.template else f"{{{self.template}}}"
            name = row_names(self.table, self.template)[row]
            way = os.path.relpath(best[0], fs.parent(self.table.path)).rsplit(name, 1)
            raise FormatError(
                f"{self.table.place(row)}: {name!r} may be {best[0]} or {best[1]}. Choose with a "
                f"template, such as {'image' if self.is_image else 'mask'}={template.join(way)!r}."
            )
        return best[0], [path for path in ranks if path not in best]

    def _rank(self, folders: list[str]) -> tuple[bool, int, bool]:
        kind = next(filter(None, map(split_kind, reversed(folders))), None)
        return (
            any(map(is_masks_name, folders)) == self.is_image,
            [*self.kinds, kind].index(kind),
            not any(map(is_images_name, folders)),
        )


def _is_elsewhere(table: Table, name: str) -> bool:
    """Whether it is a URL on another kind of storage than the table."""
    return "://" in name and bool(own := scheme_of(name)) and own != scheme_of(table.path)


def _require_reachable(table: Table, names: list[str]) -> None:
    """An index holds names on one kind of storage, and never a credential."""
    for row, name in enumerate(names):
        if "://" not in name or not scheme_of(name):
            continue
        if Address.of(name).whole() != Address.of(name).url:
            cause = "has a password or a query"
        elif _is_elsewhere(table, name):
            cause = "lies on another kind of storage than the table"
        else:
            continue
        raise FormatError(
            f"{table.place(row)}: the URL {shown(name)!r} {cause}. Read the table yourself, and "
            "pass its columns as lists: fl.open(urls, label=labels)."
        )
