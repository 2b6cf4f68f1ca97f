"""Checks that a file to be written neither replaces a user's file nor joins a dataset."""

import os
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from feedline.errors import ArgumentError


class DataFolder(NamedTuple):
    """A folder that `open` took as a whole, so that a new file in it may change the dataset."""

    path: str
    #: Whether `open` finds the same dataset with a store in a subfolder.
    ignores_stores: bool = False
    #: Whether it does with an image file directly in this folder.
    ignores_images: bool = False


def require_replaceable(path: Path, is_ours: Callable[[Path], bool], what: str) -> None:
    """Only an earlier output of the same kind is replaced, so an input never is."""
    if path.is_dir() or (path.is_file() and path.stat().st_size and not is_ours(path)):
        raise ArgumentError(
            f"{path} exists, and is not {what} that feedline wrote. It stays as it is: choose "
            "another name."
        )


def require_outside(path: str | Path, folders: Iterable[str], option: str) -> None:
    """`folders` are a dataset's. What is hidden in them is no part of it."""
    for folder in folders:
        if _ways_down(folder, path):
            raise ArgumentError(
                f"{path} lies in the dataset {folder}, to which feedline adds nothing. "
                f"Give {option} a place outside it."
            )


def require_place_for_store(
    path: str, folders: Iterable[DataFolder], classes: Collection[str]
) -> None:
    """A store's files are no images, so some formats allow it in a subfolder that is no class."""
    for folder in folders:
        ways = _ways_down(folder.path, path)
        if not folder.ignores_stores or any(not way or set(way) & set(classes) for way in ways):
            require_outside(path, [folder.path], "to= (--to)")


def require_place_for_image(path: Path, folders: Iterable[DataFolder], option: str) -> None:
    for folder in folders:
        if not folder.ignores_images or any(len(way) != 1 for way in _ways_down(folder.path, path)):
            require_outside(path, [folder.path], option)


def _ways_down(folder: str, path: str | Path) -> list[list[str]]:
    """The names that lead from a folder to a path in it, as written and with links resolved."""
    is_url, ways = "://" in str(path), []
    for spell in (str,) if is_url else (os.path.abspath, os.path.realpath):
        own, start = spell(path), os.path.join(spell(folder), "")
        if ("://" in folder) == is_url and f"{own}/".startswith(start):
            ways.append([name for name in own[len(start) :].split("/") if name])
    return [way for way in ways if not any(name.startswith(".") for name in way)]
