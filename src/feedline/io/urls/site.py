"""What one call of `open` has learnt about a storage, so that nothing is asked twice."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from feedline.errors import NotFoundError, StorageError
from feedline.io.remote.credentials import escaped, nearest
from feedline.io.remote.storage import Denied, Entry, NoFile, Remote
from feedline.util.progress import progress

WEB = ("http", "https")

# After so many questions about one folder's entries, or about what lies in its subfolders, one
# listing is cheaper.
_ENTRIES_ASKED_SINGLY = 3
_SUBFOLDERS_LISTED_SINGLY = 12
_HADOOP_MARKER = "_$folder$"
_ABOVE_A_REPOSITORY = re.compile(r"hf:/(/(datasets|spaces|buckets))?(/[^/]*)?")

Listing = dict[str, Entry]


class Url(str):
    """A URL as text that is safe to show: no credentials, and names spelled as on a disk."""

    __slots__ = ("_entry", "site")
    site: "Site"
    _entry: Entry | None

    def __new__(cls, text: str, site: "Site", entry: Entry | None = None) -> "Url":
        url = super().__new__(cls, text)
        url.site, url._entry = site, entry
        return url

    def __reduce__(self) -> tuple[Any, ...]:
        return Url, (str(self), self.site, self._entry)

    @property
    def parent(self) -> "Url":
        return self if self == self.site.root else self.site.url(self.rpartition("/")[0])

    def found(self) -> Entry | None:
        """The object. Once found, it stays that version."""
        if self._entry and self._entry.needs_copy:
            return self._entry
        entry = self._entry or self.site.find(self)
        if entry and not entry.is_folder:
            self._entry = self.site.measured(self, entry)
        return self._entry

    def local_copy(self) -> Path:
        """Of an object that needs one. The copy may have been cleared, or made elsewhere."""
        return self.site.copy(self, self.required())[0]

    def required(self) -> Entry:
        if entry := self.found():
            return entry
        raise self.site.missing(self, f"{self} does not exist")


class UrlEntry(NamedTuple):
    """The part of `os.DirEntry` that listings use."""

    name: str
    folder: Url
    entry: Entry

    @property
    def path(self) -> Url:
        return self.folder.site.url(f"{self.folder}/{self.name}")

    def is_dir(self) -> bool:
        return self.entry.is_folder

    def is_symlink(self) -> bool:
        return False


@dataclass
class _Known:
    listings: dict[str, Listing] = field(default_factory=dict)
    #: Folders below which everything is listed.
    trees: set[str] = field(default_factory=set)
    unlistable: set[str] = field(default_factory=set)
    #: The answers about single objects and folders.
    singles: dict[str, Entry | None] = field(default_factory=dict)
    entries_asked: Counter[str] = field(default_factory=Counter)
    subfolders_listed: Counter[str] = field(default_factory=Counter)
    #: Servers refuse where they will not tell whether something exists.
    refusals: dict[str, StorageError] = field(default_factory=dict)
    #: The objects that have been copied, with their copies' sizes.
    copies: dict[str, Entry] = field(default_factory=dict)


class Site:
    def __init__(self, remote: Remote, copy: Callable[[Url, Entry], tuple[Path, Entry]]) -> None:
        """`copy` is `copies.object_copy`, which builds on this module."""
        self.remote, self.copy = remote, copy
        self.is_web = self.remote.scheme in WEB
        #: The folder that holds the buckets or hosts.
        self.root = f"{self.remote.scheme}:/"
        #: What this process has added to the cache folder as copies of whole objects.
        self.copied_bytes = 0
        self._typed: dict[str, str] = {}
        self._known = _Known()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_known": _Known()}

    def forget(self) -> None:
        """Listings take much memory, and a dataset needs none of them."""
        self._known = _Known()

    def missing(self, url: str, message: str) -> OSError:
        """The error for something that was not found, which a refusal may explain."""
        refusals = self._known.refusals
        return refusals.get(nearest(url, refusals)) or NotFoundError(message)

    def adopt(self, typed: str) -> Url:
        """What the user wrote, which may hold credentials."""
        address = self.remote.addresses.adopt(typed)
        text = self._plain(address)
        self._typed[text] = address
        return self.url(text)

    def url(self, text: str) -> Url:
        return Url(text, self)

    def top(self, url: str) -> str:
        """The host, bucket or repository that a URL lies in."""
        top = url
        while not self._is_above_data(url):
            top, url = url, url.rpartition("/")[0]
        return top

    def address(self, url: str) -> str:
        """The URL as `Remote` takes it."""
        if not self.is_web:
            return str(url)
        known = nearest(url, self._typed)
        return self._typed.get(known, known) + escaped(url[len(known) :])

    def find(self, url: str) -> Entry | None:
        """The object or folder."""
        folder, _, name = url.rpartition("/")
        if url not in self._known.singles and self._should_list(folder):
            self.listing(folder)
        entry = self._known.listings.get(folder, {}).get(name)
        if entry and (entry.is_folder or entry.size >= 0):
            return entry
        if url not in self._known.singles:  # Also asks why a listed name leads to no file.
            if self._is_settled(folder) or self._is_above_data(url):
                return None
            self._known.entries_asked[folder] += 1
            self._known.singles[url] = self._ask(url)
        return self._known.singles[url]

    def measured(self, url: Url, entry: Entry) -> Entry:
        """Of some objects, only a whole copy tells the size or the version."""
        if not self.remote.needs_copy(entry):
            return entry
        if url not in self._known.copies:
            self._known.copies[str(url)] = self.copy(url, entry)[1]
        return self._known.copies[url]

    def is_folder(self, url: str) -> bool:
        entry = self.find(url)
        return entry is not None and entry.is_folder

    def require_listing(self, folder: str) -> None:
        """Where a folder that may not be listed must not pass for an empty one."""
        self.listing(folder)
        if folder in self._known.unlistable:
            raise self.missing(folder, f"{folder} is no folder that can hold files")

    def assume_folder(self, url: str) -> None:
        """For a web server that serves the files in a folder but no list of them."""
        self._known.singles[url] = Entry(self.address(url), is_folder=True)
        self._known.listings[url] = {}

    def still_unknown(self, urls: Sequence[str]) -> list[str]:
        """Those of many that no listing tells about."""
        for folder, count in Counter(url.rpartition("/")[0] for url in urls).items():
            self._known.entries_asked[folder] += count - 1
            if self._should_list(folder):
                self.listing(folder)
        return [url for url in urls if not self._is_known(url)]

    def entries(self, folder: Url) -> Iterator[UrlEntry]:
        return (UrlEntry(name, folder, entry) for name, entry in self.listing(folder).items())

    def listing(self, folder: str) -> Listing:
        if folder in self._known.listings:
            return self._known.listings[folder]
        above = folder.rpartition("/")[0]
        self._known.subfolders_listed[above] += 1
        many = self._known.subfolders_listed[above] > _SUBFOLDERS_LISTED_SINGLY
        if many and not self.is_web and self._known.listings.get(above):
            self.list_tree(above)
        if not self._in_listed_tree(folder):
            self._list(folder)
        return self._known.listings.setdefault(folder, {})

    def list_tree(self, folder: str) -> None:
        # The folder's own listing comes first, as only that shows empty subfolders.
        subfolders = [name for name, entry in self.listing(folder).items() if entry.is_folder]
        if self._in_listed_tree(folder):
            return
        if self.is_web:  # Its index pages go one folder deep, and some have been read.
            for name in subfolders:
                self.list_tree(f"{folder}/{name}")
        elif subfolders:
            with progress(f"Listing {folder}") as advance:
                found = self.remote.walk(self.address(folder), advance)
            self._known.listings = self._by_folder(folder, found) | self._known.listings
        self._known.trees.add(folder)

    def stamp(self, url: Url) -> list[int]:
        own = url.found()
        total = hashlib.sha256(self.remote.endpoint.encode())
        for name, entry in [("", own)] if own else sorted(self.listing(url).items()):
            # A copy is found by this stamp before its size is known.
            size = None if entry.needs_copy else entry.size
            total.update(ascii((name, size, entry.version, entry.is_folder)).encode())
        return [int.from_bytes(total.digest()[:16], "little")]

    def _plain(self, address: str) -> str:
        return unquote(address, errors="surrogateescape") if self.is_web else address

    def _is_above_data(self, url: str) -> bool:
        return url == self.root or _ABOVE_A_REPOSITORY.fullmatch(url) is not None

    def _known_entry(self, url: str) -> Entry | None:
        folder, _, name = url.rpartition("/")
        return self._known.singles.get(url) or self._known.listings.get(folder, {}).get(name)

    def _is_known(self, url: str) -> bool:
        if entry := self._known_entry(url):
            return url in self._known.copies or not self.remote.needs_copy(entry)
        return url in self._known.singles or self._is_settled(url.rpartition("/")[0])

    def _is_known_folder(self, url: str) -> bool:
        entry = self._known_entry(url)
        return entry is not None and entry.is_folder

    def _is_settled(self, folder: str) -> bool:
        """Whether what its listing lacks is not there. A web server's page may leave files out."""
        return (
            folder in self._known.listings
            and not self.is_web
            and folder not in self._known.unlistable
        )

    def _should_list(self, folder: str) -> bool:
        if self.is_web or folder in self._known.listings:
            return False
        return self._known.entries_asked[folder] >= _ENTRIES_ASKED_SINGLY or self._is_known_folder(
            folder
        )

    def _in_listed_tree(self, folder: str) -> bool:
        return bool(nearest(folder, self._known.trees))

    def _ask(self, url: str) -> Entry | None:
        try:
            entry = self.remote.info(self.address(url))
        except (Denied, NoFile) as error:
            self._known.refusals[url] = error
            # Keys for everything in "data/" are refused the object "data".
            return Entry(url, is_folder=True) if not self.is_web and self.listing(url) else None
        # Some tools mark a folder with an empty object of the same name.
        if entry and not (entry.is_folder or entry.size or self.is_web) and self.listing(url):
            return entry._replace(is_folder=True)
        return entry if entry and entry.size >= 0 else None

    def _list(self, folder: str) -> None:
        found = None
        try:
            if not self._is_above_data(folder):
                found = self.remote.children(self.address(folder), self._is_known_folder(folder))
        except Denied as error:
            if self._is_known_folder(folder):
                raise
            self._known.refusals[folder] = error  # Keys often reach the data and nothing beside it.
        if found is None:
            self._known.unlistable.add(folder)
        self._known.listings[folder] = self._by_folder(folder, found or []).get(folder, {})

    def _by_folder(self, top: str, found: list[Entry]) -> dict[str, Listing]:
        listings: dict[str, Listing] = {top: {}}
        skipped = len(self.address(top)) + 1
        for entry in found:
            if entry.url.endswith(_HADOOP_MARKER):
                entry = Entry(entry.url.removesuffix(_HADOOP_MARKER), is_folder=True)
            folder, _, name = f"{top}/{self._plain(entry.url[skipped:])}".rpartition("/")
            listing = listings.get(folder)
            if listing is None:
                listing = listings[folder] = {}
                self._link(listings, folder)
            if entry.is_folder or name not in listing:
                listing[name] = entry
        return listings

    def _link(self, listings: dict[str, Listing], folder: str) -> None:
        """Enters a new folder in those above it, which an object store only implies."""
        is_new = True
        while is_new:
            above, _, name = folder.rpartition("/")
            is_new = above not in listings
            listings.setdefault(above, {})[name] = Entry(folder, is_folder=True)
            folder = above
