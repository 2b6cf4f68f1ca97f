"""URLs as users write them, with credentials in them or beside them."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from feedline.errors import ArgumentError, without_url_secrets
from feedline.io.cache.copies import object_copy
from feedline.io.remote.credentials import (
    ALIASES,
    Address,
    host_of,
    is_by_origin,
    kind_of,
    names_a_server,
    origin_of,
    scheme_of,
    settings_in,
)
from feedline.io.remote.storage import Remote
from feedline.io.urls.site import Site, Url

StorageOptions = Mapping[str, Any]

_KINDS = ("s3", "gs", "https", "hf", "ftp", "sftp")
_THROUGH_PATHLIB = re.compile(r"(s3|gs|https?|hf|s?ftp):/(?=[^/])")
_HOST = re.compile(r"([^@]*@)?(\[[^\]]*\]|[^:]+)(:\d*)?")


def normalised(typed: str) -> str:
    """A local path, also for file://, or else a URL."""
    if _THROUGH_PATHLIB.match(typed) and not os.path.exists(typed):
        typed = typed.replace(":/", "://", 1)
    if re.match(r"\w+::.*://", typed):
        raise ArgumentError("feedline takes no chained URL (a::b://...). Give the last URL alone.")
    scheme = scheme_of(typed)
    if kind_of(typed) in ("https", "ftp", "sftp") and not _HOST.fullmatch(
        host_of(Address.of(typed).url)
    ):
        raise ArgumentError(
            "this URL has no valid host. In a password, write / ? and # as %2F, %3F and %23."
        )
    if kind_of(typed) in ("s3", "gs") and not typed.partition("://")[2].strip("/"):
        raise ArgumentError(f"{typed} names no bucket")
    if scheme == "memory":
        return "memory://" + typed.partition("://")[2].lstrip("/")
    if scheme in ("file", "local"):
        path = typed.partition("://")[2].removeprefix("localhost")
        return path if os.path.exists(path) else unquote(path)  # `Path.as_uri` quotes names.
    return os.path.expanduser(typed)


def shown(typed: str) -> str:
    """A path or URL without credentials."""
    if not scheme_of(typed):
        return without_url_secrets(typed)
    return re.sub(r"\?[\w-]+=.*", "", Address.of(typed).url)


def shown_as_typed(path: str, typed: str) -> str:
    """For messages: a local path as the user wrote it, and a URL in its plain form."""
    return shown(path if isinstance(path, Url) else typed)


def cache_directory(typed: object) -> Path | None:
    """A `cache_dir` argument."""
    if typed is None:
        return None
    if not isinstance(typed, str | os.PathLike):
        raise ArgumentError(f"cache_dir must be the path of a folder, not {typed!r}")
    if scheme_of(folder := normalised(os.fspath(typed))):
        raise ArgumentError(f"cache_dir must be a folder on this machine, not {shown(folder)}")
    return Path(folder).absolute()


def keep_downloads(path: str, folder: Path | None, budget: int | None) -> None:
    """Either turns on the disk cache for the storage of a URL."""
    if isinstance(path, Url):
        path.site.remote.cache_dir, path.site.remote.cache_budget = folder, budget


def forget_listings(path: str) -> None:
    if isinstance(path, Url):
        path.site.forget()


def options_for(url: str, options: StorageOptions | None, main: str) -> StorageOptions | None:
    """Options are for the storage of `main`, unless they are given by scheme or by origin."""
    if not isinstance(options, Mapping):
        return options
    url, main = normalised(url), normalised(main)
    kind = kind_of(url)
    by_scheme = {ALIASES.get(key, key): value for key, value in options.items()}
    origins = {origin_of(key): value for key, value in options.items() if scheme_of(key)}
    if origins or (by_scheme and by_scheme.keys() <= {*_KINDS, kind, kind_of(main)}):
        _require_dicts(options)
        on_the_web = {key: value for key, value in origins.items() if kind_of(key) == "https"}
        if kind == "https" and on_the_web:  # A redirect or a table's row may lead to any of them.
            return on_the_web
        if kind and origin_of(url) in origins:
            return origins[origin_of(url)]  # type: ignore[no-any-return]
        options = by_scheme.get(kind)
    elif kind_of(main) not in ("", "memory", kind):
        return None
    is_elsewhere = kind == kind_of(main) and origin_of(url) != origin_of(main)
    if options and is_elsewhere and names_a_server(url):
        return settings_in(options) if kind == "https" else None
    return options


def _require_dicts(options: StorageOptions) -> None:
    kinds = set(map(kind_of, options))
    for key, value in options.items():
        if not isinstance(value, Mapping | None) or ALIASES.get(key, key) in kinds:
            raise ArgumentError(
                f"storage_options cannot have {key!r} here. Give the options themselves, or else "
                'a dict of them for each scheme or server: {"s3": {...}, "https://host": {...}}.'
            )


def place(typed: str, options: StorageOptions | None) -> str:
    """A `Url` for a URL, and a local path as it is."""
    if isinstance(typed, Url):
        typed.site.forget()
        return typed
    typed = normalised(typed)
    return Site(Remote(typed, options), object_copy).adopt(typed) if scheme_of(typed) else typed


def places(typed: list[str], options: StorageOptions | None) -> list[str]:
    """The same for the parts of one dataset, which lie on one kind of storage."""
    if len(typed) == 1 and isinstance(typed[0], Url):
        return [place(typed[0], options)]
    typed = list(map(normalised, typed))
    first = place(typed[0], options)
    scheme = scheme_of(typed[0])
    if other := next((each for each in typed if scheme_of(each) != scheme), None):
        raise ArgumentError(
            f"{shown(typed[0])} and {shown(other)} lie on different kinds of storage. "
            "Open each by itself, and join them with +."
        )
    if kind_of(typed[0]) == "https" and options and not is_by_origin(options):
        origins = list(dict.fromkeys(map(origin_of, typed)))
        if len(origins) > 1 and settings_in(options) != options:
            raise ArgumentError(
                f"the URLs lie on several servers, and it is not clear which of them the "
                "credentials in storage_options are for. Name each that needs some: "
                f"storage_options={{{origins[0]!r}: {{...}}, {origins[1]!r}: {{...}}}}."
            )
    return [_pattern(first.site, each) for each in typed] if isinstance(first, Url) else typed


def _pattern(site: Site, typed: str) -> Url:
    """A glob keeps its last slash, by which it matches only folders."""
    url = site.adopt(typed)
    return site.url(f"{url}/") if re.search(r"[*?[][^/]*/+$", Address.of(typed).url) else url
