"""Checks that a file to be written neither replaces a user's file nor joins a dataset."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from feedline.errors import ArgumentError


def require_replaceable(path: Path, is_ours: Callable[[Path], bool], what: str) -> None:
    """Only an earlier output of the same kind is replaced, so an input never is."""
    if path.is_dir() or (path.is_file() and path.stat().st_size and not is_ours(path)):
        raise ArgumentError(
            f"{path} exists, and is not {what} that feedline wrote. It stays as it is: choose "
            "another name."
        )


def require_outside(path: str | Path, folders: Iterable[str], option: str) -> None:
    """`folders` are a dataset's. What is hidden in them is no part of it."""
    is_url = "://" in str(path)
    for folder in (own for own in folders if ("://" in own) == is_url):
        for spell in (str,) if is_url else (os.path.abspath, os.path.realpath):
            own, start = spell(path), os.path.join(spell(folder), "")
            if f"{own}/".startswith(start) and "/." not in own[len(start) - 1 :]:
                raise ArgumentError(
                    f"{path} lies in the dataset {folder}, to which feedline adds nothing. "
                    f"Give {option} a place outside it."
                )
