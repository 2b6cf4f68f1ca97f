"""Lists the members of a zip or tar once, and keeps the list in the cache folder."""

import contextlib
import os
import posixpath
import re
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import pairwise
from typing import IO

import numpy as np

from feedline import _native
from feedline.errors import FormatError
from feedline.io import fs
from feedline.io.archives import members
from feedline.io.archives.members import HEADER_BYTES, NO_MEMBER, Member
from feedline.io.cache.copies import PACKED_HEAD, is_compressed, unpack_archive
from feedline.io.cache.indexes import Index, Watch, cached_index
from feedline.util.texts import Texts
from feedline.util.wording import counted

MOST_DEPTH, LONGEST_NAME = 64, 4096
#: Links to folders may repeat an archive's files this many times.
MOST_REPEATS = 16

_METHODS = (members.STORED, members.DEFLATED, members.BZIP2, members.LZMA)
_METHOD_NAMES = {9: "Deflate64", 93: "Zstandard", 95: "XZ", 98: "PPMd"}
_ENCRYPTED, _UTF_8 = 0x1, 0x800
_UNICODE_PATH = 0x7075
_LONGEST_HEADER = HEADER_BYTES + 2 * 0xFFFF
_MOST_LINK_HOPS = 40
_IS_UNUSUAL = re.compile(r"(^|/)\.{0,2}(/|$)|^[A-Za-z]:/")
_AGAIN = "Download or copy it again."

#: A member's name, and its place, or what it links to, or None for a folder.
Listed = tuple[str, Member | str | None]


def member_index(file: str) -> Index:
    """`names` and `members` go by folder, and `bounds` says where each of the `folders` starts."""

    def build(watch: Watch) -> Index:
        watch(file)
        head = fs.read_start(file, PACKED_HEAD)
        is_packed = is_compressed(head) and not _native.core.starts_tar(head)
        if is_packed or _native.core.starts_tar(head) or not _looks_zipped(file, head):
            with fs.open_file(unpack_archive(file) if is_packed else file, 4) as tar:
                index = _indexed(file, _tar_members(file, tar))
        else:
            with fs.open_file(file) as archive:
                index = _indexed(file, _zip_members(file, archive))
        index.facts["is_packed"] = is_packed
        return index

    return cached_index("archive-1", [file], build)


def _looks_zipped(file: str, head: bytes) -> bool:
    """A program that unpacks the archive may come before it."""
    return head.startswith(b"PK") or file.lower().endswith(".zip")


def _tar_members(file: str, tar: IO[bytes]) -> Iterator[Listed]:
    flat, texts, damage = _native.core.list_tar(partial(fs.read_at, tar), tar.seek(0, os.SEEK_END))
    if damage:
        raise FormatError(f"{file} is damaged, or is no tar: {damage[:300]}. {_AGAIN}")
    words = iter(texts.split("\0"))
    for (kind, start, size), name, link in zip(
        flat.reshape(-1, 3).tolist(), words, words, strict=False
    ):
        match chr(kind):
            case "0":
                yield name, Member(start, size, size, size, members.IN_TAR)
            case "1":  # A hard link is spelled from the top.
                yield name, link
            case "2":
                yield name, posixpath.join(posixpath.dirname(name), link)
            case "5":
                yield name, None
            case "S":
                raise FormatError(
                    f"{file} holds {name!r} as a sparse file, which cannot be read in place. "
                    "Unpack the archive, or pack it again without --sparse."
                )


def _zip_members(file: str, archive: IO[bytes]) -> Iterator[Listed]:
    try:
        with zipfile.ZipFile(archive) as listed:
            yield from _listed_in_zip(file, listed)
    except (zipfile.BadZipFile, UnicodeDecodeError, NotImplementedError, zlib.error) as error:
        raise FormatError(
            f"{file} is damaged, cut short or no zip archive: {error}. {_AGAIN}"
        ) from None


def _listed_in_zip(file: str, archive: zipfile.ZipFile) -> Iterator[Listed]:
    infos = archive.infolist()
    names = list(map(_zip_name, infos))
    # Old Windows programs write backslashes, which elsewhere may be part of a name.
    if not any("/" in name.rstrip("/") for name in names):
        names = [name.replace("\\", "/") for name in names]
    starts = _unwrapped(np.array([info.header_offset for info in infos], object), archive.start_dir)
    ends = dict(pairwise([*sorted(starts), archive.start_dir]))
    if len(ends) < len(starts):
        raise zipfile.BadZipFile("several members share their data")
    for info, name, start in zip(infos, names, starts, strict=True):
        _require_readable(file, name, info)
        room = ends[start] - start
        if start < 0 or room < HEADER_BYTES + info.compress_size or info.file_size >> 62:
            raise zipfile.BadZipFile(f"the data of {name!r} is not where the list of members says")
        if name.endswith("/"):
            yield name, None
        elif stat.S_ISLNK(info.external_attr >> 16) and info.compress_type <= members.DEFLATED:
            info.header_offset = start
            with archive.open(info) as link:
                target = os.fsdecode(link.read(LONGEST_NAME))
            yield name, posixpath.join(posixpath.dirname(name), target)
        else:
            packed, method = info.compress_size, info.compress_type
            size = packed if method == members.STORED else info.file_size
            length = min(room, _LONGEST_HEADER + packed)
            yield name, Member(start, length, packed, size, method, info.CRC)


def _unwrapped(starts: np.ndarray, directory: int) -> list[int]:
    """macOS writes zips of more than 4 GiB without zip64, so that their offsets wrap around."""
    if len(starts) and 0 < starts[0] < directory and starts[0] % (1 << 32) == 0:
        # zipfile has taken the lost gigabytes for something that precedes the archive.
        starts = starts - starts[0] + (np.diff(starts, prepend=0) < 0).cumsum() * (1 << 32)
    return list(map(int, starts))


def _require_readable(file: str, name: str, info: zipfile.ZipInfo) -> None:
    if info.flag_bits & _ENCRYPTED:
        cause = f"{name!r} is encrypted. Unpack the archive with its password"
    elif info.volume:
        cause = "it is the last part of a split archive. Join the parts: zip -s 0 IN --out OUT"
    elif (method := info.compress_type) not in _METHODS:
        cause = (
            f"{name!r} is compressed with {_METHOD_NAMES.get(method, f'method {method}')}, and "
            "feedline unpacks Deflate, bzip2 and LZMA. Unpack the archive"
        )
    else:
        return
    raise FormatError(f"cannot read {file}: {cause}, and open the result.")


def _zip_name(info: zipfile.ZipInfo) -> str:
    """zipfile takes every name that is not marked as UTF-8 for code page 437."""
    name = info.orig_filename
    if info.flag_bits & _UTF_8 or (name.isascii() and not info.extra):
        return name
    stored, extra = name.encode("cp437"), info.extra
    while len(extra) >= 4:
        kind, length = struct.unpack_from("<HH", extra)
        if kind == _UNICODE_PATH and extra[5:9] == zlib.crc32(stored).to_bytes(4, "little"):
            stored = extra[9 : 4 + length]
            break
        extra = extra[4 + length :]
    with contextlib.suppress(UnicodeDecodeError):  # macOS and Linux write UTF-8 without the mark.
        return stored.decode()
    return name


def _indexed(file: str, listed: Iterable[Listed]) -> Index:
    """The tree that unpacking would leave. Of several members with one name, that is the last."""
    tree: dict[str, dict[str, Member]] = {"": {}}
    links: dict[str, str] = {}
    replaced = []
    for spelled, member in listed:
        if member is None and not spelled.strip("./"):
            continue
        path = _within(file, spelled, f"the member {spelled!r}")
        folder, _, name = path.rpartition("/")
        if name.startswith("._") or "__MACOSX" in path.split("/"):  # What Finder adds to a file.
            continue
        links.pop(path, None)
        if member is None:
            _folder(tree, path)
        elif isinstance(member, str):
            links[path] = _within(file, member, f"the link {spelled!r} to {member!r}")
        else:
            files = _folder(tree, folder)
            if name in files and (not member.crc or files[name].crc != member.crc):
                replaced.append(path)
            files[name] = member
    _follow_links(file, tree, links)
    for path in filter(None, tree):
        above, _, name = path.rpartition("/")
        if tree[above].get(name, NO_MEMBER).size:
            raise FormatError(f"{file} holds both a file and a folder called {path!r}")
        tree[above].pop(name, None)  # Some programs mark a folder with an empty file.
    rows = (member for files in tree.values() for member in files.values())
    warning = replaced and (
        f"{file} has {counted(len(replaced), 'member')} whose name comes again later, such as "
        f"{replaced[0]!r}. Only the last of each name is used, as if the archive were unpacked."
    )
    return Index(
        {
            "members": np.fromiter(rows, np.dtype((np.int64, len(Member._fields)))),
            "bounds": np.cumsum([0, *map(len, tree.values())]),
        },
        {
            "names": Texts.pack(name for files in tree.values() for name in files),
            "folders": Texts.pack(tree),
        },
        {"warning": warning},
    )


def _within(file: str, path: str, what: str) -> str:
    """The plain spelling of a path from the archive's top."""
    if len(path) > LONGEST_NAME or path.count("/") > MOST_DEPTH:
        raise FormatError(
            f"{file}: {what[:200]} has a path of more than {MOST_DEPTH} folders or "
            f"{LONGEST_NAME:,} characters"
        )
    if not _IS_UNUSUAL.search(path) and "..\\" not in path:
        return path
    if re.match(r"/|[A-Za-z]:/|\.\.(/|$)", posixpath.normpath(path.replace("\\", "/"))):
        raise FormatError(
            f"{file}: {what} leads out of the archive. If you trust the archive, pack its files "
            "again with paths relative to their folder, and without links to other places."
        )
    path = posixpath.normpath(path)
    return "" if path == "." else path


def _folder(tree: dict[str, dict[str, Member]], path: str) -> dict[str, Member]:
    """Archives need not list their folders."""
    if path not in tree:
        _folder(tree, path.rpartition("/")[0])
        tree[path] = {}
    return tree[path]


def _follow_links(file: str, tree: dict[str, dict[str, Member]], links: dict[str, str]) -> None:
    """Each link gets what it leads to. A link within a linked folder is followed only to a file."""
    to_folders = {}
    for path, target in links.items():
        for _ in range(_MOST_LINK_HOPS):
            target = links.get(target, target)
        if target not in tree:
            (folder, _, name), (above, _, own) = target.rpartition("/"), path.rpartition("/")
            _folder(tree, above)[own] = tree.get(folder, {}).get(name, NO_MEMBER)
        elif target and not path.startswith(f"{target}/"):  # Or else it is a loop.
            to_folders[path] = target
    below: dict[str, list[str]] = {target: [] for target in to_folders.values()}
    for path in tree if below else ():
        above = path
        while above:
            below.get(above, []).append(path)
            above = above.rpartition("/")[0]
    left = MOST_REPEATS * (len(tree) + len(links) + sum(map(len, tree.values())))
    for path, target in to_folders.items():
        for folder in below[target]:
            if (left := left - 1 - len(tree[folder])) < 0:
                raise FormatError(f"{file} has links that repeat it more than {MOST_REPEATS} times")
            _folder(tree, path + folder[len(target) :]).update(tree[folder])
