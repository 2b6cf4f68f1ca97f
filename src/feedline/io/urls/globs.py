"""Matching a glob against listings."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from feedline.io.urls.site import Site


def matches(site: Site, folder: str, parts: list[str]) -> Iterator[str]:
    """As Python's `glob` with `recursive=True`; hidden names are the caller's to leave out."""
    part, rest = parts[0], parts[1:]
    if not part:  # A pattern that ends in a slash.
        yield from matches(site, folder, rest) if rest else [""]
        return
    if parts == ["**"]:
        yield from ["", *matches(site, folder, ["**", "*"])]
        return
    if part == "**":
        site.list_tree(folder)
        yield from matches(site, folder, rest)
        names, rest = list(site.listing(folder)), parts
    elif re.search(r"[*?[]", part):
        names = [name for name in site.listing(folder) if fnmatchcase(name, part)]
    else:
        names = [part] if site.find(f"{folder}/{part}") else []
    for name in names:
        if not rest:
            yield name
        elif site.is_folder(inner := f"{folder}/{name}"):
            yield from (f"{name}/{match}" for match in matches(site, inner, rest))
